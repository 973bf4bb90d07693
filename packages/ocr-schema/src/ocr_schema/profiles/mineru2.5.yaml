# What MinerU2.5 sees at inference, as in mineru-vl-utils 2.0. For its exact labels, use mineru2.5-2509 or -pro.
extends: _qwen_chat
model_types: [qwen2_vl]
reads_pages: by_layout
system_prompt: You are a helpful assistant.
task:
  default: "{{ image_placeholder }}\nText Recognition:"
  layout: "{{ image_placeholder }}\nLayout Detection:"
  table: "{{ image_placeholder }}\nTable Recognition:"
  formula: "{{ image_placeholder }}\nFormula Recognition:"
  diagram: "{{ image_placeholder }}\nImage Analysis:"
target_serialization:
  layout: mineru_layout_box_v1
  text: plain_text_v1
  table: enhanced_otsl_v1
  formula: latex_plain_v1
  # No diagram or seal: the model answers those in tagged fields, which MinerU does not keep.
crop:
  max_edge_ratio: 50
  min_edge: 28
image_transform:
  layout:
    resize_to: 1036
penalties:
  layout: {no_repeat_ngram_size: 100}
  text: &penalties {presence_penalty: 1.0, frequency_penalty: 0.05, no_repeat_ngram_size: 100}
  formula: *penalties
  table: {presence_penalty: 1.0, frequency_penalty: 0.005, no_repeat_ngram_size: 100}
# Its parser drops a block whose type it does not know.
layout_types:
  seal: image
reserved_tokens: [<fcel>, <ecel>, <lcel>, <ucel>, <xcel>, <nl>]
