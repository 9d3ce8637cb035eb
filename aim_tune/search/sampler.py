"""The study's sampler: Optuna's TPE, held to the untried settings of one tier of cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from aim_tune.search.space import Candidate


class SpaceSampler(optuna.samplers.BaseSampler):
    """Optuna's samplers learn only from finished trials, and ours stay open until the halving ends.

    So `inner` is shown a copy of the study's trials, each finished with its rank in its tier on the first rung.
    Its proposal then moves to the nearest setting that is allowed, so that the trial's parameters are what runs.
    """

    def __init__(self, space: Sequence[Candidate], inner: optuna.samplers.BaseSampler) -> None:
        self.copy = optuna.create_study(sampler=inner)
        self.tiers = np.array([candidate.tier for candidate in space])
        configs = [candidate.config.to_dict() for candidate in space]
        knobs = dict.fromkeys(knob for config in configs for knob in config)
        self.params = [{knob: config.get(knob) for knob in knobs} for config in configs]
        self.choices = {
            knob: sorted({each[knob] for each in self.params}, key=lambda v: (v is None, v)) for knob in knobs
        }

        # For `inner`, a number is its place among the knob's values, from 0 to 1, and a name is a category.
        self.ranges: dict[str, BaseDistribution] = {}
        self.columns = {}
        for knob, values in self.choices.items():
            column = np.array([values.index(params[knob]) for params in self.params])
            if type(values[0]) in (int, float) and len(values) > 1:
                self.ranges[knob], self.columns[knob] = FloatDistribution(0, 1), column / (len(values) - 1)
            else:
                self.ranges[knob], self.columns[knob] = CategoricalDistribution(range(len(values))), column

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {knob: CategoricalDistribution(values) for knob, values in self.choices.items()}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, _: object) -> dict[str, Any]:
        earlier = [each.user_attrs for each in study.get_trials(deepcopy=False)[: trial.number]]
        losses = {each["candidate"]: each["first_rung_loss"] for each in earlier if "first_rung_loss" in each}
        for index in list(losses)[len(self.copy.get_trials(deepcopy=False, states=[TrialState.COMPLETE])) :]:
            rivals = np.array([losses[other] for other in losses if self.tiers[other] == self.tiers[index]])
            rank = (np.sum(rivals < losses[index]) + 0.5) / len(rivals)
            point = {knob: column[index].item() for knob, column in self.columns.items()}
            self.copy.add_trial(create_trial(params=point, distributions=self.ranges, value=rank))
        proposal = self.copy.ask(self.ranges)
        self.copy.tell(proposal, state=TrialState.FAIL)  # it is added again, as it really ran

        squared_distances = np.zeros(len(self.params))
        for knob, wanted in proposal.params.items():
            squared_distances += np.minimum(1, (self.columns[knob] - wanted) ** 2)  # any two categories are 1 apart
        untried = ~np.isin(range(len(self.params)), [each["candidate"] for each in earlier])
        in_tier = untried & (self.tiers == trial.user_attrs["tier"])
        allowed = np.flatnonzero(in_tier if in_tier.any() else untried)
        return self.params[allowed[squared_distances[allowed].argmin()]]

    def sample_independent(self, *_: Any) -> Any:
        raise NotImplementedError("The knobs are sampled together.")
