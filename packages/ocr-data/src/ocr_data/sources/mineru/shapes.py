"""Tell MinerU's files apart by their shape. Names repeat between versions, and ranges of values overlap."""

from ocr_data.errors import SampleError
from ocr_data.sources.files.json import read_json
from ocr_data.sources.mineru.blocks import Annotation
from ocr_data.sources.mineru.content_list import read_content_list, read_content_list_v2
from ocr_data.sources.mineru.docvortex import read_docvortex_middle, read_docvortex_model
from ocr_data.sources.mineru.middle import read_middle
from ocr_data.sources.mineru.pipeline_model import read_pipeline_model
from ocr_data.sources.mineru.vlm_model import read_raw_output, read_vlm_model
from ocr_data.sources.placement import MAX_BLOCKS_A_PAGE


def read_annotation(path: str) -> Annotation | None:
    """Return None for valid JSON that has none of MinerU's shapes."""
    annotation = read_raw_output(path) if path.endswith(".txt") else _read_json(path)
    for page in annotation.pages if annotation else ():
        if len(page.blocks) > MAX_BLOCKS_A_PAGE:
            raise SampleError(
                f"{path}, page {page.page_index} is over the limit of {MAX_BLOCKS_A_PAGE:,} blocks. Remove it."
            )
    return annotation


def _read_json(path: str) -> Annotation | None:
    value = read_json(path)
    match value:
        case [list(), *_]:
            first = next((page[0] for page in value if isinstance(page, list) and page), None)
            is_v2 = isinstance(first, dict) and isinstance(first.get("content"), dict)
            return read_content_list_v2(value, path) if is_v2 else read_vlm_model(value, path)
        case [{"layout_dets": [{"category_type": _}, *_]}, *_]:
            return None  # OmniDocBench
        case [{"layout_dets": _}, *_]:
            return read_pipeline_model(value, path)
        case [{"type": _, "page_idx": _}, *_]:
            return read_content_list(value, path)
        case {"pdf_info": _}:
            return read_middle(value, path)
        case {"schema": "docvortex.model"}:
            return read_docvortex_model(value, path)
        case {"schema": "docvortex.middle"}:
            return read_docvortex_middle(value, path)
    return None
