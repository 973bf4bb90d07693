"""Profiles: all that one set of weights expects, as data. The YAML files here are the built-in ones."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
