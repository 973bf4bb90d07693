# granite-docling, to be fine-tuned on crops of single lines. The base model cannot read these images until it is.
# A line is stacked on one small tile, which is about a twelfth of the tower's work for a sheet.
extends: granite-docling
image_transform:
  text:
    wrap_line: {side: 256, rows: 4}
processor:
  text:
    size: {longest_edge: 256}
    max_image_size: {longest_edge: 256}
    image_seq_len: 16
decoding:
  text: {max_new_tokens: 128}
