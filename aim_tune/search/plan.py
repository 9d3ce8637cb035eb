"""What to search for, and how hard."""

from dataclasses import dataclass

from aim_tune.options import Search
from aim_tune.results.budget import Budget
from analytic.deployment import Deployment
from analytic.steps.step import Values


@dataclass(frozen=True)
class Plan:
    budget: Budget
    deployment: Deployment
    statistic: str
    fixed: Values
    """The values that the user has pinned."""
    search: Search
    text_tokens: int | None
    seed: int
    answer_tokens: int | None = None
    """The user's. Without it a search costs the answers that it sees, in place of the deployment's default."""

    @property
    def searches_inputs(self) -> bool:
        """Someone who pins the ratio under a budget on the LLM alone is asking about that ratio, on these inputs."""
        if self.search.search_inputs is not None:
            return self.search.search_inputs
        return "ratio" not in self.fixed or self.budget.objective in ("request_ms", "ttft_ms")

    @property
    def tries_more_frames(self) -> bool:
        """Only labels can judge more frames, and they are a weaker signal, so this has to be asked for."""
        asked = self.search.search_inputs
        return self.budget.ttft_ms is not None if asked is None else asked
