"""What to do with a label that may have maths between dollar signs."""

from ocr_rewards.formats import with_bracket_maths


def settle_dollars(label: str | None, task: str, is_maths: bool | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the label as the config asks, with a flag if the config does not say and it matters."""
    if not label or "$" not in label or is_maths is False or task not in ("text", "table", "page"):
        return label, ()
    converted = with_bracket_maths(label)
    return (converted, ()) if is_maths else (label, ("dollar_maths_kept",) * (converted != label))
