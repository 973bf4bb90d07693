"""A new data root, with commented configs and two small sources to try them on."""

import re
from pathlib import Path

from ocr_data.errors import DataError
from ocr_data.init.first_view import config_value
from ocr_data.synth import draw_word_pages, synthesize_pages
from ocr_schema import load_profile


def init_data_root(root: Path, *, profile: str | None = None) -> list[Path]:
    """Make a data root, and return the paths of its configs. No file of the user's is replaced.

    With a `profile`, only the views whose task it can write are made.
    """
    texts = {path.name: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.yaml"))}
    if profile:
        texts = {name: own for name, text in texts.items() if (own := _with_profile(text, profile))}
        if not any(name.startswith("view") for name in texts):
            raise DataError(f"The samples have text and pages, and the profile {profile} writes neither. Add --from.")
    configs = {root / "configs" / name: text for name, text in texts.items()}
    words, pages = root / "sources" / "Sample", root / "sources" / "Pages"
    if taken := [path for path in (words, pages, *configs) if path.exists()]:
        raise DataError(f"{taken[0]} is already there. Choose another folder, or remove it.")
    for folder in ("configs", "canonical", "views"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    draw_word_pages(words)
    synthesize_pages(pages, count=6, dpi=120)
    for path, text in configs.items():
        path.write_text(text, encoding="utf-8")
    return list(configs)


def _with_profile(config: str, profile: str) -> str | None:
    line, task = f"prompt_profile: {config_value(profile)}", re.search(r"- task: (\w+)", config)
    if task and task[1] not in load_profile(profile).target_serialization:
        return None
    return re.sub(r"(?m)^prompt_profile: .*", lambda _: line, config)
