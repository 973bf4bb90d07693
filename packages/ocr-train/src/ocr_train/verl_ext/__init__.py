"""What VERL loads by name: datasets, the reward manager and the CPU platform. Nothing else imports VERL."""

import sys

from ocr_train.gc_tuning import collect_garbage_seldom

# Here, since it must come before the imports of the module that `python -m` runs.
if any(argument.startswith((f"{__name__}.", "verl.trainer.")) for argument in sys.orig_argv[:4]):
    collect_garbage_seldom()
