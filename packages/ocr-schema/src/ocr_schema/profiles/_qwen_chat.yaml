# What the profiles of models with Qwen's tokenizer share. A name that starts with _ is no profile to choose.
chat_tokens:
  - <|im_start|>
  - <|im_end|>
  - <|endoftext|>
  - <|vision_start|>
  - <|vision_end|>
  - <|vision_pad|>
  - <|image_pad|>
  - <|video_pad|>
layout_tokens:
  - <|md_start|>
  - <|md_end|>
  - <|txt_contd|>
  - <|box_start|>
  - <|box_end|>
  - <|ref_start|>
  - <|ref_end|>
  - <|rotate_up|>
  - <|rotate_right|>
  - <|rotate_down|>
  - <|rotate_left|>
