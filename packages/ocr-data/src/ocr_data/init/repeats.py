"""Where two candidates label the same images, leave one if they agree, and ask if they do not."""

import os
import shlex
from collections.abc import Iterable

from ocr_data.errors import DataError
from ocr_data.init.candidates import Candidate, grouped
from ocr_data.init.inventory import Inventory, Why
from ocr_data.init.trial import STRAYS, Subject, Transcript
from ocr_data.sources.files.access import suffix_of
from ocr_data.sources.rows import SUFFIXES

_RICHEST_FIRST = ("parse", "mineru", "page-xml", "alto", "docling", "label-studio", "paddleocr", "icdar", "hocr")


def _preference(source: Candidate) -> tuple[object, ...]:
    adapter, suffix = source.adapter, suffix_of(next(iter(source.files), ""))
    return (
        _RICHEST_FIRST.index(adapter) if adapter in _RICHEST_FIRST else len(_RICHEST_FIRST),
        not any(source.trial.documents.values()),
        -len(source.trial.transcripts),
        SUFFIXES.index(suffix) if suffix in SUFFIXES else len(SUFFIXES),
    )


def without_repeats(inventory: Inventory, sources: list[Candidate]) -> list[Candidate]:
    """Return those that give something new. Raise `DataError` where two disagree."""
    chosen: list[Candidate] = []
    taken: dict[Subject, tuple[Candidate, Transcript]] = {}
    for source in sorted(sources, key=_preference):
        own = source.trial.transcripts
        if source.trial.clashes:
            subject, first, second = source.trial.clashes[0]
            folders = [os.path.relpath(os.path.dirname(one.file), inventory.root) for one in (first, second)]
            raise _disagreement(
                len(source.trial.clashes), subject, (first, second), [f"ignore={folder}" for folder in folders]
            )
        shared = [subject for subject in own if subject in taken]
        if clashes := [subject for subject in shared if taken[subject][1].checksum != own[subject].checksum]:
            other, first = taken[clashes[0]]
            # Within one source, a few bad rows are for the export to name.
            is_one_source = len(grouped([other, source], apart_if_overlapping=True)) == 1
            if not is_one_source or 2 * len(shared) >= min(len(own), len(other.trial.transcripts)):
                both = first, own[clashes[0]]
                raise _disagreement(len(clashes), clashes[0], both, _answers(other, source))
        why = None
        if own and len(shared) == len(own):
            why = Why("repeats", f"They are in {taken[shared[0]][1].file}.")
        elif _is_cut_from(source, chosen):
            why = Why("cut_from_pages")
        if why or not source.trial.tasks:
            _leave(source, inventory, why)
        else:
            chosen.append(source)
            taken |= {subject: (source, transcript) for subject, transcript in own.items() if subject not in taken}
    return chosen


def _is_cut_from(source: Candidate, chosen: list[Candidate]) -> bool:
    """PPOCRLabel's crops would be a second copy of its boxes, and in other splits."""
    folder, name = os.path.split(next(iter(source.files), ""))
    return name == "rec_gt.txt" and any(one.files == [os.path.join(folder, "Label.txt")] for one in chosen)


def _leave(source: Candidate, inventory: Inventory, why: Why | None) -> None:
    trial, start = source.trial, len(inventory.root.rstrip("/")) + 1
    first_error = Why("malformed", trial.errors[0]) if trial.errors else Why("no_content")
    for path in source.files:
        inventory.left[path] = why or trial.left.get(inventory.whole(path), first_error)
    images = (
        dict.fromkeys(trial.reached, why)
        if why
        else {path: own for path, own in trial.left.items() if own.reason not in STRAYS}
    )
    for path, own in images.items():
        if path.startswith(inventory.root):
            inventory.left.setdefault(path[start:], own)


def _answers(*candidates: Candidate) -> list[str]:
    """Return the setting that leaves each out."""
    extensions = [own for candidate in candidates for own in candidate.keys.get("label_extensions", ())]
    if len(extensions) == len(candidates) and all(len(candidate.files) > 1 for candidate in candidates):
        return [f"label_extensions={extension}" for extension in reversed(extensions)]
    return [f"ignore={_pattern_of(candidate)}" for candidate in candidates]


def _pattern_of(candidate: Candidate) -> str:
    if len(candidate.files) == 1:
        return candidate.files[0]
    name = os.path.basename(candidate.files[0])
    ending = next(iter(candidate.keys.get("label_extensions", ())), os.path.splitext(name)[1])
    folders = {os.path.basename(os.path.dirname(path)) for path in candidate.files}
    return f"**/{folders.pop()}/*{ending}" if len(folders) == 1 and "" not in folders else f"**/*{ending}"


def _disagreement(count: int, subject: Subject, both: Iterable[Transcript], answers: Iterable[str]) -> DataError:
    return DataError(
        f"There are two readings of this dataset, with different labels for {count:,} images. "
        f"For {subject[0] or 'one question'}:\n"
        + "".join(f"  {one.file} gives {one.start!r}\n" for one in both)
        + "Which is meant? To leave out the first or the second, add:\n"
        + "\n".join(f"  --set {shlex.quote(answer)}" for answer in answers)
    )
