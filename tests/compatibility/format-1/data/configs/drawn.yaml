dataset_name: Drawn
adapter: mineru
mineru_root: sources/Drawn/annotations
source_image_root: sources/Drawn/pages
