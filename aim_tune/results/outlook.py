"""What can be said of a search before the weights load."""

from dataclasses import dataclass

from analytic.cost import Cost
from analytic.deployment import Deployment


@dataclass(frozen=True)
class Outlook:
    deployment: Deployment
    """With a guess at the length of an answer, unless the user gave one."""
    unreduced: Cost
    best_speedup: float
    """Of the whole request, whatever it does to the answers."""
    held_out_items: int
    least_provable_drop: float
    machine: str
    """Where the search itself runs."""
    dtype: str
