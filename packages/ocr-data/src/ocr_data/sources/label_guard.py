"""An annotation is never taken for a transcript. What wraps a transcript is taken off, and the rest is refused."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from msgspec.structs import replace

from ocr_data.sources.coordinates import are_coordinates, may_be_coordinates
from ocr_data.sources.example import Entry, Example
from ocr_rewards.formats import FormatError, label_format
from ocr_schema.configs import LabelKind
from ocr_schema.tasks import CROP_TRANSCRIPTS

_END_TOKENS = re.compile(
    r"<[|｜](?:im_end|end[_▁]?of[_▁]?(?:text|sentence|turn)|eot_id|end|user|md_end)[|｜]>"
    r"|<end_of_(?:utterance|turn)>|<eos>|<pad>|</s>"
)
_LONGEST_END_TOKEN = 24
_FIRST_ENTRIES, _SHARE_OF_BOXES = 100, 0.8
_REASONING = re.compile(r"<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"```(\w*)[ \t]*\n((?:(?!\n```).)*+)\n```", re.DOTALL)
_DOCTAGS_TASKS = ("page", *CROP_TRANSCRIPTS)
_WRAPPING_FENCES = {
    "markdown": ("page", "text", "table"),
    "md": ("page", "text", "table"),
    "html": ("table",),
    "latex": ("formula",),
}
_MARKUP = re.compile(
    r"<[|｜]/?\w[\w▁]*[|｜]>|<(?:loc_\d+|[xy]_[\d.]+|/?s_[\w.]+|/?(?:doctag|otsl|think|end_of_utterance))>"
    r"|</ref>\s*<(?:box|quad)>|</(?:page_number|watermark|signature)>|<\w+ [^<>]{0,200}\bdata-bbox="
    r"|\[MISSING_PAGE_\w+|^</s>"
)
_OTSL = re.compile(r"<(?:fcel|ched)>[^<]*+<(?:fcel|ecel|lcel|ucel|ched|nl)>")
_JSON_OBJECT = re.compile(r"""\[?\s*\{\s*(["'])[^"'\n]{0,200}\1\s*:""")
_JSON_LIST = re.compile(r"""\[\s*(?:[\[(][\s\[(]*(?:-?[\d.]+\s*,|["'])|"[^"\n]*"\s*(?:,\s*"|\]\Z))|(?:\[\]|\{\})\Z""")
_BOX_KEY = re.compile(
    r"""["'](?:bbox\w*|box\w*|points|poly\w*|rect|category|(?:natural_)?text|transcription)["']\s*:"""
)
_XML = re.compile(r"<\?xml|<!DOCTYPE|<html[^>]*>\s*<head|<\w+ [^<>]{0,200}(?:xmlns|class=.ocrx?_)", re.IGNORECASE)
_COMMENTS = re.compile(r"\A(?:<!--(?:(?!-->).)*+-->\s*)++", re.DOTALL)
_ROOT = re.compile(r"<([A-Za-z_][\w:.-]*)(?:\s[^<>]*)?(?<!/)>")
_TAGS_OF_MARKDOWN = re.compile(
    "html|body|t(?:able|head|body|r|d|h)|caption|div|span|p|center|h[1-6]|[uod]l|li|a|b|i|u|s|em|strong|su[bp]|del|ins|"
    "strike|mark|small|font|pre|code|figure|blockquote|details|ruby|eq",
    re.IGNORECASE,
)
_WORDS: dict[LabelKind, str] = {
    "json": "JSON",
    "xml": "XML",
    "coordinates": "a list of boxes, as YOLO or ICDAR writes them",
    "rtf": "RTF",
    "markup": "another model's markup",
}


def as_transcript(label: str, task: str, allowed: Container[LabelKind]) -> tuple[str, tuple[str, ...]]:
    """Return the label's own text and what was taken off it, or raise `FormatError`."""
    text, flags = label.strip(), tuple[str, ...]()
    if "markup" not in allowed and text.endswith(">") and (bare := _without_end_tokens(text)) != text:
        text, flags = bare, ("end_token_removed",)
    if task == "question":  # any answer may be right
        return text, flags
    if "markup" not in allowed and (bare := _unwrapped(text, task)) != text:
        text, flags = bare.strip(), (*flags, "wrapper_removed")
    if (kind := annotation_kind(text, task)) and kind not in allowed:
        raise _refusal(kind, text)
    return text, flags


def annotation_kind(text: str, task: str = "text") -> LabelKind | None:
    if text.startswith("```") and (fenced := _FENCED.fullmatch(text)) and _BOX_KEY.search(fenced[2]):
        return "json"  # any other fenced JSON is a listing on the page
    if text.startswith("{\\rtf"):
        return "rtf"
    if _JSON_OBJECT.match(text) or (task != "formula" and _JSON_LIST.match(text)):
        return "json"
    if _MARKUP.search(text) or (task != "table" and "<nl>" in text and _OTSL.search(text)):
        return "markup"
    if text.startswith("<") and _is_xml(text):
        return "xml"
    return "coordinates" if task not in ("table", "formula") and are_coordinates(text) else None


def without_likely_boxes(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A label that may be boxes is dropped if most of a source's first labels are like it, and else flagged."""
    entries = iter(entries)
    first = list(islice(entries, _FIRST_ENTRIES))
    labels = list(filter(None, map(_free_text, first)))
    are_boxes = sum(map(may_be_coordinates, labels)) >= _SHARE_OF_BOXES * max(1, len(labels))
    for entry in chain(first, entries):
        label = _free_text(entry)
        if not (isinstance(entry, Example) and may_be_coordinates(label)):
            yield entry
        elif are_boxes:
            yield entry.dropped("label_is_coordinates", _refusal("coordinates", label))
        else:
            yield replace(entry, flags=(*entry.flags, "may_be_coordinates"))


def _free_text(entry: Entry) -> str:
    return (entry.label or "").strip() if isinstance(entry, Example) and entry.task in ("text", "page") else ""


def _refusal(kind: LabelKind, text: str) -> FormatError:
    return FormatError(
        f"label_is_{kind}",
        f"The label is {_WORDS[kind]}, not a transcript: {text[:60]!r}. Use the adapter of its format or, if a "
        f"model should write just that, set `labels_are: {kind}`.",
    )


def text_in_json(label: str, allowed: Container[LabelKind]) -> str:
    """Take out what Donut wraps in `gt_parse`: a transcript, or the keys that were extracted."""
    if label.lstrip().startswith("{") and '"gt_parse"' in label:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            match json.loads(label)["gt_parse"]:
                case {"text_sequence": str(text), **others} if not others:
                    return text
                case keys if "json" in allowed:
                    return json.dumps(keys, ensure_ascii=False)
    return label


def _without_end_tokens(text: str) -> str:
    end, has_struck_text = len(text), "<s>" in text and not text.endswith("<pad>")
    while (start := text.rfind("<", max(0, end - _LONGEST_END_TOKEN), end)) >= 0:
        token = _END_TOKENS.match(text, start, end)
        if not token or text[token.end() : end].strip() or (token[0] == "</s>" and has_struck_text):
            break
        end = start
    return text[:end].rstrip() if has_struck_text else text[:end].rstrip().removeprefix("<s>")


def _unwrapped(text: str, task: str) -> str:
    if reasoning := _REASONING.match(text):
        text = text[reasoning.end() :].lstrip()
    if (fenced := _FENCED.fullmatch(text)) and task in _WRAPPING_FENCES.get(fenced[1].lower(), ()):
        return fenced[2]
    if text.startswith(("<doctag>", "<otsl>", "<formula><loc_", "<text><loc_")) and task in _DOCTAGS_TASKS:
        parsed = label_format(f"doctags_{task}_v1").parse(text)
        return parsed.text if parsed.keeps_format else text
    return text


def _is_xml(text: str) -> bool:
    text = _COMMENTS.sub("", text)
    if _XML.match(text):
        return True
    root = _ROOT.match(text)
    return bool(root and not _TAGS_OF_MARKDOWN.fullmatch(root[1]) and f"</{root[1]}>" in text)
