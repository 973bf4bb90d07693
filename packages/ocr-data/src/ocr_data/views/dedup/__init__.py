"""Find the pages that repeat each other or a benchmark."""
