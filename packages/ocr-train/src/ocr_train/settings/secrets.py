"""Tell the variables whose values must stay out of records, logs and job specs."""

import re


def looks_secret(variable: str) -> bool:
    return bool(re.search(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD|WEBHOOK_URL)$", variable, re.IGNORECASE))
