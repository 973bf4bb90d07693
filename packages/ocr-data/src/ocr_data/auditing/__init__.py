"""Find the labels of a view that are most likely wrong, and put them before a person."""
