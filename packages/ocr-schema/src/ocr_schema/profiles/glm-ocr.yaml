# GLM-OCR, as glmocr 0.1 asks it. It reads crops, which a separate detector finds.
model_types: [glm_ocr]
weights: [zai-org/GLM-OCR]
reads_pages: by_layout
task:
  default: "{{ image_placeholder }}Text Recognition:"
  table: "{{ image_placeholder }}Table Recognition:"
  formula: "{{ image_placeholder }}Formula Recognition:"
target_serialization:
  text: glm_text_v1
  table: glm_table_v1
  formula: glm_formula_v1
  seal: glm_text_v1
# The client scales each crop before the processor sees it. It counts two frames, so these are half its limits.
image_transform:
  text: &grid
    patch_grid: {patch: 28, min_pixels: 6272, max_pixels: 35686400}
  table: *grid
  formula: *grid
  seal: *grid
decoding:
  text: &length {max_new_tokens: 8192}
  table: *length
  formula: *length
  seal: *length
penalties:
  text: &penalties {repetition_penalty: 1.1}
  table: *penalties
  formula: *penalties
  seal: *penalties
chat_tokens:
  - "[gMASK]"
  - <sop>
  - <|system|>
  - <|user|>
  - <|assistant|>
  - <|observation|>
  - <|endoftext|>
  - <|begin_of_image|>
  - <|image|>
  - <|end_of_image|>
  - <|video|>
