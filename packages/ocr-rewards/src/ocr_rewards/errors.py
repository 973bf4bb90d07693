"""The one error that scoring raises."""


class RewardError(ValueError):
    """The ground truth or the reward's settings are broken. A model's output never causes this."""
