# Preference tuning: SFT's recipes and devices, with these defaults.
extends: sft

settings:
  learning_rate: 5.0e-7
  save_every_steps: 100
  validate_every_steps: 100
