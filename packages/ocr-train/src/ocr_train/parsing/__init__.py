"""Read PDFs and images to Markdown."""
