"""Write one page that needs no other file."""

from base64 import b64encode
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from ocr_data.html.markup import render_label
from ocr_schema.disk import write_atomically

_THUMBNAIL = 1100, 900


def write_page(path: Path, template: str, *, script: str = "filters.js", **values: object) -> None:
    """Render a template of this folder, which extends `base.html`."""
    environment = Environment(
        loader=PackageLoader("ocr_data.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"rendered": render_label, "number": "{:,}".format}
    code = (Path(__file__).parent / script).read_text(encoding="utf-8")
    script_hash = b64encode(sha256(code.encode()).digest()).decode()
    page = environment.get_template(template).render(values, script=Markup(code), script_hash=script_hash)
    write_atomically(Path(path), page.encode(errors="replace"))


def thumbnail(image: Image.Image) -> str:
    """Return a small copy of a grey or RGB image, as a data URI."""
    image.thumbnail(_THUMBNAIL)
    image.save(content := BytesIO(), "WEBP", quality=80, method=2)
    return f"data:image/webp;base64,{b64encode(content.getvalue()).decode()}"
