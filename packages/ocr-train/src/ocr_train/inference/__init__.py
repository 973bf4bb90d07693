"""Get responses from a model, in its folder or behind servers, for `parse` and `evaluate`."""
