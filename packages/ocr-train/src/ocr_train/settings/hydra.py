"""Write values in Hydra's override grammar, and read them back."""

import re
from collections.abc import Mapping, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ocr_schema import ConfigError

# Hydra reads these as the text that they are, so they can go without quotes.
_PLAIN_TEXT = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z/][a-z0-9_./:-]*", re.IGNORECASE | re.ASCII)


def refuse_interpolation(text: str) -> str:
    """Pass on text that VERL's config can hold. An escape is no way out, since VERL resolves its config twice."""
    if "${" in text or re.fullmatch(r"\\*\?\?\?", text):
        raise ValueError(f"Hydra would read {text!r} as a reference to another setting. Use a name without ${{ or ???.")
    return text


def format_overrides(values: Mapping[str, object]) -> list[str]:
    """Return `key=value` arguments from which Hydra reads back exactly these values."""
    return [f"{key}={_format_value(value)}" for key, value in values.items()]


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value if _PLAIN_TEXT.fullmatch(value) else str(QuotedString(value, Quote.double).with_quotes())
    if isinstance(value, Sequence):
        return f"[{','.join(map(_format_value, value))}]"
    return "null" if value is None else str(value).lower()


def parse_override(text: str) -> Override:
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise ConfigError(
            f"{text!r} is not a Hydra override. Write key=value, and put a value with unusual characters in quotes "
            f"""that the shell leaves alone: 'key="a (b)"'."""
        ) from error
    if override.is_sweep_override():
        raise ConfigError(f"{text!r} asks Hydra for several runs. Write a list as key=[a,b], or quote the text.")
    return override
