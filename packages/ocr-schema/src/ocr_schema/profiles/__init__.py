"""Profiles: all that one set of weights expects, as data. The YAML files here are the built-in ones."""
