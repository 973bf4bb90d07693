"""Speed-ups of VERL's FSDP engine. None changes a loss or a gradient."""
