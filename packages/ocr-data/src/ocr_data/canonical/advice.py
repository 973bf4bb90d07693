"""What to tell the user about the rows that an export dropped or repaired, by reason."""

from collections import Counter

from ocr_data.sources.example_document import PRIVATE_USE_PREFIX
from ocr_schema.manifests import ExportReport

_ADVICE = {
    "needs_middle_file": "text regions have no words in the file that was read; their text needs the middle file",
    "may_be_sideways": "regions look turned on the page, and their file gives no angle; exclude them with "
    "`where: {quality_flags: may_be_sideways}`",
    "merged_with_another_block": "labels were left out because MinerU merged them across boxes; the model file or "
    "`preproc_blocks` would have them apart",
    "exif_frame_assumed": "photos have an EXIF orientation, and their boxes were taken as upright; if MinerU 2.5 "
    "annotated them, set `exif_frame: stored`",
    "image_matched_by_prefix": "samples have no image of their exact name, and took one that starts with it",
    "no_label": "images have no label file, and were left out; rejects/ lists them",
    "no_image": "label files have no image, and were left out; rejects/ lists them",
    "dollar_maths_kept": "labels seem to have maths between dollar signs, which was left as written; set "
    "`dollar_maths` to true or false",
    "front_matter_kept": "labels open with front matter that is not olmOCR's, which was kept as text",
    "prompt_is_a_question": "records have a prompt that is no known OCR prompt, so they are questions; if it asks "
    "for a transcript, give its task under `prompts`",
    "task_not_exported": "rows are of a task that was not asked for",
    "image_matched_by_file_name": "images are not at their written path, and were found by their file name",
    "document_pattern_unmatched": "images do not match `document_pattern`, so each is a document of its own",
    "unknown_split": "rows name a split that is not train, val or test, and were stored with none",
    "unknown_category": "boxes are of a category that is not known; name ours for it under `categories`",
    "teacher_loop": "pages were left out because every teacher that read them failed, the first by a loop",
    "teacher_cut_off": "pages were left out because every teacher that read them failed, the first by being cut off",
    "teacher_failed": "pages were left out because every teacher that read them failed; rejects/ says how",
    "teacher_found_nothing": "pages were left out because their teachers found no text",
    "outvoted": "labels were left out because most teachers gave another response, which cannot be a label",
    "unfinished_document": "documents are not read to their end; run their `ocr-train parse` again",
    "fewer_teachers": "pages were not read by every teacher, so their agreement is among fewer",
    "not_read_by_student": "pages have no response of the student's, and so no difficulty",
    "text_layer_unrelated": "pages share almost no word with their PDF's own text; either that or the label is wrong",
    "no_parsed_document": "samples of MinerU's have no document of their name in an output of `parse`",
    "label_is_json": "labels are JSON and were left out; if a model should write that, set `labels_are: json`",
    "label_is_xml": "labels are XML and were left out; ALTO, PAGE XML and hOCR have adapters of their own",
    "label_is_coordinates": "labels are lists of boxes and were left out; ICDAR's corners have an adapter of their own",
    "may_be_coordinates": "labels have four numbers on each line, and were kept; if they are boxes, exclude them with "
    "`where: {quality_flags: may_be_coordinates}`",
    "label_is_rtf": "labels are RTF and were left out; save them as plain text",
    "label_is_markup": "labels hold another model's markup and were left out; rejects/ lists them",
    "end_token_removed": "labels ended with a model's end token, which was taken off",
    "wrapper_removed": "labels were inside a model's reasoning, code fence or DocTags, which was taken off",
    "not_a_sample": "entries of the root are not MinerU's, and were passed over",
}


def advice_for(report: ExportReport) -> list[str]:
    counts = report.rejects | report.repairs
    advice = [f"{counts[reason]:,} {advice}." for reason, advice in _ADVICE.items() if reason in counts]
    private = Counter({name: count for name, count in counts.items() if name.startswith(PRIVATE_USE_PREFIX)})
    if private:
        commonest = ", ".join(
            f"U+{name.removeprefix(PRIVATE_USE_PREFIX)} ({count:,})" for name, count in private.most_common(5)
        )
        advice.append(
            f"{counts.get('private_use', 0):,} labels hold private-use characters, which no model knows, such as "
            f"{commonest}; say what each stands for under `characters`."
        )
    return advice
