"""Labels from the answers of models: outputs of `ocr-train parse`, and MinerU's beside them."""
