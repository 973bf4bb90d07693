"""Patches to VERL that one model family needs. The family names its own in `verl_patches`."""
