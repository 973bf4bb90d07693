# Typeset pages with columns, tables and formulas. `ocr-data synth` draws more. Export them with
#   ocr-data export-source --source-config configs/source_pages.yaml
dataset_name: Pages
adapter: mineru
mineru_root: sources/Pages/annotations
source_image_root: sources/Pages/pages
