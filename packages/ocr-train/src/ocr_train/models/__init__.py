"""Model families: a module for each architecture. Importing one imports no torch."""

DEFAULT_TINY_FAMILY = "qwen2-vl"
