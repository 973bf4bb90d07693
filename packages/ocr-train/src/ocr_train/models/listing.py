"""The families and their profiles, with what the conformance suite has shown for each."""

from ocr_schema import load_profile, profile_names
from ocr_schema.configs import ClosedModel
from ocr_train.models.registry import BUILT_IN_FAMILIES, family_named, family_names

CHECKS = {
    "gradients": "Loss and gradients in VERL equal those of transformers, for padded rows with images of unequal size",
    "packed": "The same for packed rows, through flash attention's code with torch's attention as the kernel",
    "rollout": "GRPO's log-probabilities equal those of the rollout",
    "vLLM": "A row's tokens and pixels equal those of vLLM's front end, and vLLM knows the weights' names",
    "freezing": "Freezing leaves the tower and the projector unchanged",
    "counts": "`check` counts the tokens exactly, and only the reply and a stop token are trained",
    "export": "An export has the base's own files and names of weights",
    "transformers 4": "An export has equal logits in transformers 4.57 and 5",
    "parser": "The maker's own parser reads the labels back",
}


class FamilyListing(ClosedModel):
    """A model family, its profiles, and the checks of the conformance suite that it passes."""

    name: str
    model_types: tuple[str, ...]
    profiles: tuple[str, ...]
    shown: tuple[str, ...]
    """The checks that it passes. Empty for an installed package's family, which this project has not tested."""
    gaps: dict[str, str]
    """The checks that it cannot take, each with the reason."""


def list_models() -> list[FamilyListing]:
    """List the built-in and installed model families."""
    made_for = {name: load_profile(name).model_types for name in profile_names()}
    return [_listing(name, made_for) for name in family_names()]


def _listing(name: str, made_for: dict[str, tuple[str, ...]]) -> FamilyListing:
    family = family_named(name)
    gaps = dict(family.gaps)
    if not family.removes_padding:
        gaps["packed"] = "The setting `remove_padding` is turned off for it."
    profiles = tuple(profile for profile, types in made_for.items() if set(types) & set(family.model_types))
    return FamilyListing(
        name=name,
        model_types=family.model_types,
        profiles=profiles or ("default",),
        shown=tuple(check for check in CHECKS if check not in gaps and name in BUILT_IN_FAMILIES),
        gaps=gaps,
    )
