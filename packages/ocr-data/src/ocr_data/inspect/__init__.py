"""Inspect stored data: a page of samples, one row's lineage, and the status of a data root."""
