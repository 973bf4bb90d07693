"""Page images: their headers, their pixels, and the crops cut from them. Pixels need the `images` extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
