"""The adapters that yield examples: one function each, from a config to a stream."""

from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import Any

from ocr_data.sources.adapters.alto import read_alto
from ocr_data.sources.adapters.chat import read_chat
from ocr_data.sources.adapters.coco import read_coco
from ocr_data.sources.adapters.docling import read_docling
from ocr_data.sources.adapters.hocr import read_hocr
from ocr_data.sources.adapters.icdar import read_icdar
from ocr_data.sources.adapters.label_studio import read_label_studio
from ocr_data.sources.adapters.olmocr_bench import read_olmocr_bench
from ocr_data.sources.adapters.omnidocbench import read_omnidocbench
from ocr_data.sources.adapters.paddleocr import read_paddleocr
from ocr_data.sources.adapters.page_xml import read_page_xml
from ocr_data.sources.adapters.pairs import read_pairs
from ocr_data.sources.adapters.presets import read_pubtable, read_unirec
from ocr_data.sources.adapters.pubtabnet import read_pubtabnet
from ocr_data.sources.adapters.teacher_answers import read_teacher_answers
from ocr_data.sources.example import Entry
from ocr_data.sources.label_guard import without_likely_boxes
from ocr_data.sources.splits import grouped_by_pattern, with_stated_splits
from ocr_schema import ConfigError
from ocr_schema.configs import ADAPTER_ENTRY_POINTS, DatasetConfig

_ADAPTERS: dict[str, Callable[[Any], Iterable[Entry]]] = {
    "pairs": read_pairs,
    "pubtable": read_pubtable,
    "unirec": read_unirec,
    "hybrid_message": read_chat,
    "pubtabnet": read_pubtabnet,
    "omnidocbench": read_omnidocbench,
    "coco": read_coco,
    "olmocr-bench": read_olmocr_bench,
    "teacher-answers": read_teacher_answers,
    "alto": read_alto,
    "page-xml": read_page_xml,
    "hocr": read_hocr,
    "paddleocr": read_paddleocr,
    "icdar": read_icdar,
    "label-studio": read_label_studio,
    "docling": read_docling,
}


def read_examples(config: DatasetConfig) -> Iterable[Entry]:
    if (adapter := _ADAPTERS.get(config.adapter)) is None:
        try:
            adapter = entry_points(group=ADAPTER_ENTRY_POINTS)[config.adapter].load()
        except (KeyError, ImportError, AttributeError) as error:
            raise ConfigError(f"Cannot load the adapter {config.adapter}: {error}. Install its package.") from None
    entries = adapter(config)
    # `pairs` applies the pattern itself, since it knows the names of embedded images and has a `document` column.
    if config.document_pattern and config.adapter != "pairs":
        entries = grouped_by_pattern(config, entries)
    if "coordinates" not in config.labels_are:
        entries = without_likely_boxes(entries)
    return with_stated_splits(config, entries) if config.splits else entries
