# Plain prompts for a general vision-language model. Crops are only turned upright.
extends: _qwen_chat
system_prompt: You are a helpful assistant.
task:
  default: "{{ image_placeholder }}\nTranscribe the text in this image."
  layout: "{{ image_placeholder }}\nList the regions of this page in reading order, each with its box, type and rotation."
  table: "{{ image_placeholder }}\nTranscribe the table in this image."
  formula: "{{ image_placeholder }}\nWrite the formula in this image as LaTeX."
  diagram: "{{ image_placeholder }}\nDescribe this figure."
  page: "{{ image_placeholder }}\nTranscribe this page as Markdown, with tables in HTML and formulas in LaTeX."
target_serialization:
  layout: mineru_layout_box_v1
  text: plain_text_v1
  table: enhanced_otsl_v1
  formula: latex_plain_v1
  diagram: plain_text_v1
  seal: plain_text_v1
  page: page_markdown_v1
  question: plain_text_v1
