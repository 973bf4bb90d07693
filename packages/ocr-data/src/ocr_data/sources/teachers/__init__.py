"""Labels from the responses of models: outputs of `ocr-train parse`, and MinerU's beside them."""
