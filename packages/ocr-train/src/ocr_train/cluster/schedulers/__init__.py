"""A module for each scheduler: `render` writes a job in its format, and `UNSUPPORTED` lists the settings it lacks."""
