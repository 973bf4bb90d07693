"""Ask a model, from its folder or through servers. `parse` and `evaluate` both do it here."""
