"""Write one page that needs no other file."""

from base64 import b64encode
from collections.abc import Callable, Hashable, Iterable
from hashlib import sha256
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ocr_data.html.difference import MAX_COMPARED_CHARACTERS
from ocr_data.html.markup import MAX_DRAWN_CHARACTERS, direction, draw_label
from ocr_data.html.pictures import place_boxes
from ocr_schema.disk import write_atomically

_Row = TypeVar("_Row")


def write_page(path: Path, template: str, *scripts: str, **values: object) -> None:
    """Render a template of this folder, which extends `base.html`. `scripts` run after `page.js`."""
    environment = Environment(
        loader=PackageLoader("ocr_data.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"drawn": draw_label, "direction": direction, "number": "{:,}".format}
    environment.globals |= {
        "place_boxes": place_boxes,
        "max_compared": MAX_COMPARED_CHARACTERS,
        "max_drawn": MAX_DRAWN_CHARACTERS,
    }
    code = "\n".join((Path(__file__).parent / name).read_text(encoding="utf-8") for name in ("page.js", *scripts))
    script_hash = b64encode(sha256(code.encode()).digest()).decode()
    page = environment.get_template(template).render(values, script=Markup(code), script_hash=script_hash)
    write_atomically(Path(path), page.encode(errors="replace"))


def take_in_turns(rows: Iterable[_Row], kind: Callable[[_Row], Hashable], count: int) -> list[_Row]:
    """Take one row of each kind in turn, so that a common kind does not fill the page."""
    by_kind: dict[Hashable, list[_Row]] = {}
    for row in rows:
        by_kind.setdefault(kind(row), []).append(row)
    in_turns = chain.from_iterable(zip_longest(*by_kind.values()))
    return list(islice((row for row in in_turns if row is not None), count))
