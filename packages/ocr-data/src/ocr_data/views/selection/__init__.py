"""Which records of the store a view takes."""
