"""Validate a source or a view, and test a view's rewards before a run."""
