# A source: documents that MinerU has annotated. Export it with
#   ocr-data export-source mineru --source-config configs/source.yaml
# A path that starts with sources/, views/ or canonical is under OCR_DATA_ROOT.
# Any other relative path starts from this file.
dataset_name: Sample
adapter: mineru
description: Pages of single words, drawn by `ocr-data init`.

# One folder for each document, as MinerU writes them: <id>/vlm/<id>_model.json
mineru_root: sources/Sample/annotations
# Where a document has no <id>_origin.pdf, its page is <id>.png, .jpg, .jpeg, .webp or .pdf in here.
source_image_root: sources/Sample/pages

export_tasks: [layout, text, table, formula]

# A malformed sample stops the export. With this on, it is left out and listed in the manifest.
skip_errors: false
