"""Turn the examples of one document into its pages and records."""

import json
import re
from collections.abc import Sequence

from msgspec.structs import replace

from ocr_data.errors import SampleError, UnreadableImageError
from ocr_data.sources.document import Document, Page, Record, Reject, flags_for
from ocr_data.sources.example import Entry, Example
from ocr_data.sources.files.access import describe_pages
from ocr_data.sources.label_guard import as_transcript
from ocr_data.sources.labels import canonical_label
from ocr_data.sources.mineru.blocks import make_block
from ocr_data.sources.placement import MAX_BLOCKS_A_PAGE, AnnotatedPage, Block, is_on_stored_frame, place_page
from ocr_data.sources.splits import SPLIT_NAMES
from ocr_rewards.formats import FormatError
from ocr_rewards.formats.layout import PAGE_SIDE, continuations, read_layout
from ocr_schema import CATEGORIES, TASKS, tables
from ocr_schema.configs import DatasetConfig
from ocr_schema.images import PageFile, PageImage
from ocr_schema.tasks import TASK_KINDS

PRIVATE_USE_PREFIX = "private_use_U+"
_PRIVATE_USE = re.compile("[\ue000-\uf8ff\U000f0000-\U0010fffd]")
_STOPPING = {"malformed": SampleError, "unreadable_image": UnreadableImageError}


def make_document(entries: Sequence[Entry], config: DatasetConfig) -> Document:
    builder = _Builder(Document(entries[0].file, config.adapter), config)
    for entry in _best_pairs_first(entries):
        try:
            if isinstance(entry, Example):
                builder.add(entry)
            elif entry.reason in _STOPPING:
                raise _STOPPING[entry.reason](entry.detail)
            else:
                builder.reject(entry, entry.reason, entry.detail)
        except SampleError as error:
            raise type(error)(f"{entry.origin}: {str(error).removeprefix(f'{entry.file}, ')}") from None
    return builder.finish()


def _best_pairs_first(entries: Sequence[Entry]) -> Sequence[Entry]:
    """An image's first pair gives its label, which should not be a response that another pair rejects."""
    pairs = [entry for entry in entries if isinstance(entry, Example) and entry.rejected not in (None, entry.label)]
    if len(pairs) < 2:
        return entries
    beaten = {(pair.image, pair.page_index, pair.question, pair.rejected) for pair in pairs}
    return sorted(
        entries,
        key=lambda own: isinstance(own, Example) and (own.image, own.page_index, own.question, own.label) in beaten,
    )


class _Builder:
    def __init__(self, document: Document, config: DatasetConfig) -> None:
        self._document, self._tasks = document, config.export_tasks or TASKS
        self._config, self._characters = config, str.maketrans(config.characters)
        self._files: dict[str, PageFile] = {}
        self._pages: dict[int, Page] = {}
        self._indices: dict[PageImage, int] = {}
        self._seen: dict[tuple[int | None, str, str | None], dict[str, Example]] = {}

    def reject(self, entry: Entry, reason: str, detail: str = "") -> None:
        self._document.rejects.append(Reject(reason, None, None, None, f"{entry.origin}: {detail}".removesuffix(": ")))

    def add(self, example: Example) -> None:
        if example.task not in self._tasks and example.blocks is None:
            return self.reject(example, "task_not_exported", example.task)
        page = self._page(example)
        index = page.page_index if page else None
        earlier = self._seen.setdefault((index, example.task, example.question), {})
        content = repr((example.label, example.rejected, example.blocks, example.checks))
        if same := earlier.get(content):
            return self.reject(example, "repeated_row", f"the same as {same.origin}")
        if first := next(iter(earlier.values()), None):
            if not _is_further_pair(example, first):
                raise SampleError(f"{first.origin} gives the same image another label. Keep one of the two.")
            example = replace(example, flags=(*example.flags, "further_pair"))
        earlier[content] = example
        self._note_split(example)
        try:
            if page and example.task == "layout":
                return self._add_regions(example, page)
            return self._add_record(example, index)
        except FormatError as error:
            return self.reject(example, error.reason, str(error))

    def finish(self) -> Document:
        self._document.pages = [self._pages[index] for index in sorted(self._pages)]
        return self._document

    def _note_split(self, example: Example) -> None:
        if not example.split:
            return
        if (split := SPLIT_NAMES.get(example.split.lower())) is None:
            self._document.repairs.append("unknown_split")
        elif self._document.upstream_split not in (None, split):
            raise SampleError(
                f"the document {example.document} is in both {self._document.upstream_split} and {split}. "
                "Keep it in one."
            )
        else:
            self._document.upstream_split = split

    def _page(self, example: Example) -> Page | None:
        path = example.image
        if not isinstance(path, str):
            if example.task != "question":
                raise SampleError("there is no image. Add one.")
            return None
        if path not in self._files:
            self._files[path] = describe_pages(path, checksums=self._config.checksums)
        image, index = _choose_page(self._files[path], example.page_index), example.page_index
        if index is None:
            index = self._indices.setdefault(image, len(self._pages))
        page = self._pages.setdefault(index, Page(index, image, [], None))
        if page.image != image:
            raise SampleError(f"{path} and {page.image.path} are both page {index + 1} of one document. Keep one.")
        return page

    def _add_record(self, example: Example, page_index: int | None) -> None:
        task, label, flags = example.task, None, example.flags
        if example.label is not None:
            transcript, removed = as_transcript(example.label, task, self._config.labels_are)
            transcript, private = self._spelled(transcript)
            label, flags = canonical_label(task, transcript), flags + removed + private
        self._document.repairs += flags
        is_blank_page = task == "page" and label is not None and example.page_facts is not None
        if not (label or is_blank_page or example.checks):
            return self.reject(example, "no_content")
        if task == "question" and not example.question:
            return self.reject(example, "no_question")
        target = {
            tables.TARGET_FIELDS[task]: label,
            "page_facts": example.page_facts,
            "checks": json.dumps(example.checks, ensure_ascii=False) if example.checks else None,
            "answer": example.answer,
        }
        about = TASK_KINDS[task].category, example.subcategory, example.language, flags
        answers = example.question, example.agreement, self._worse_answer(example, label)
        return self._document.records.append(Record(task, page_index, target, *about, *answers))

    def _spelled(self, label: str) -> tuple[str, tuple[str, ...]]:
        """Write the label with the config's `characters`, and count those that no model's vocabulary has."""
        label = label.translate(self._characters) if self._characters else label
        private = [] if label.isascii() else _PRIVATE_USE.findall(label)
        self._document.repairs += [f"{PRIVATE_USE_PREFIX}{ord(character):04X}" for character in private]
        return label, flags_for(private_use=private)

    def _spelled_block(self, block: Block) -> Block:
        content, flags = self._spelled(block.content or "")
        is_same = content == (block.content or "") and not flags
        return block if is_same else replace(block, content=content, flags=block.flags + flags)

    def _worse_answer(self, example: Example, label: str | None) -> str | None:
        if not example.rejected:
            return None
        try:
            transcript, _ = as_transcript(example.rejected, example.task, self._config.labels_are)
            rejected = canonical_label(example.task, transcript.translate(self._characters))
        except FormatError:
            rejected = example.rejected.strip()  # broken markup is what makes it worse
        if rejected == label:
            self._document.repairs.append("rejected_same_as_label")
            return None
        return rejected

    def _add_regions(self, example: Example, page: Page) -> None:
        blocks, extent, image = example.blocks, example.size, page.image
        if blocks is None:
            blocks, extent = _layout_blocks(example.label or ""), (PAGE_SIDE, PAGE_SIDE)
        if not blocks:
            return self.reject(example, "no_content")
        _check_blocks(blocks)
        blocks, layout_flags = list(map(self._spelled_block, blocks)), example.flags if example.is_layout else None
        annotated = AnnotatedPage(page.page_index, blocks, extent, example.size, layout_flags)
        self._document.repairs += () if example.is_layout else example.flags
        turned = bool(example.size and image.orientation > 4 and is_on_stored_frame(example.size, image))
        placed = Document(example.file, "")
        place_page(placed, annotated, image, in_stored_frame=turned)
        self._pages[page.page_index] = placed.pages[0]._replace(language=example.language)
        has_labels = not example.is_layout or any(block.content or block.fault for block in blocks)
        self._document.rejects += [reject for reject in placed.rejects if has_labels or reject.task is None]
        self._document.repairs += [*placed.repairs, *flags_for(rejected_layout_dropped=example.rejected)]
        return None


def _is_further_pair(example: Example, first: Example) -> bool:
    """Preference data may compare several responses for one image."""
    rejected = [own.rejected for own in (example, first) if own.rejected]
    return example.task != "layout" and (len(rejected) == 2 or (bool(rejected) and example.label == first.label))


def _choose_page(file: PageFile, index: int | None) -> PageImage:
    first, count = file.pages[0], len(file.pages)
    if count == 1 and not first.is_pdf:
        return first
    if index is None and count > 1:
        raise SampleError(
            f"{first.path} has {count} pages, and one label. Give each page a file, named like NAME_p1.txt, or list "
            "them in a data file with a `page` column."
        )
    if not 0 <= (index or 0) < count:
        raise SampleError(f"{first.path} has no page {(index or 0) + 1}: its pages are 1 to {count}. Correct the page.")
    return file.pages[index or 0]


def _layout_blocks(label: str) -> list[Block]:
    return [
        make_block(box.type, box[:4], box.angle, None, continues=continues)  # type: ignore[arg-type]
        for box, continues in zip(read_layout(label), continuations(label), strict=True)
    ]


def _check_blocks(blocks: list[Block]) -> None:
    if len(blocks) > MAX_BLOCKS_A_PAGE:
        raise SampleError(f"the page is over the limit of {MAX_BLOCKS_A_PAGE:,} blocks. Remove it.")
    for block in blocks:
        if block.category not in CATEGORIES or block.angle not in (None, 0, 90, 180, 270):
            raise SampleError(f"a block needs an angle of 0, 90, 180 or 270, and one of: {', '.join(CATEGORIES)}.")
