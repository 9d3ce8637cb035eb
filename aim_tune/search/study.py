"""The Optuna study that drives a search. It proposes settings in batches, and is told how they ended."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from aim_tune.config import AimConfig
from aim_tune.evaluate.measurements import OutOfTime
from aim_tune.search.halving import FIRST_RUNG_ITEMS, SuccessiveHalving, Tried
from aim_tune.search.sampler import SpaceSampler
from aim_tune.search.space import Candidate
from analytic.errors import InputError

TRIALS = 32
JOURNAL = "optuna-journal.log"


def run_study(
    halving: SuccessiveHalving,
    space: Sequence[Candidate],
    *,
    trials: int | None = None,
    seed: int = 0,
    url: str | None = None,
    folder: Path | None = None,
    name: str = "search",
    sampler: BaseSampler | None = None,
) -> None:
    """Race settings from `space` with those that `halving` has tried already, which are in `space` too."""
    if not space:
        return
    halving.tried = {
        c.config: replace(halving.tried[c.config], candidate=c) for c in space if c.config in halving.tried
    }
    trials = trials or default_trials(len(halving.places))
    turns = cycle(_turns({candidate.tier for candidate in space}, favour_budget=halving.budget.max_drop is None))
    study, on_leader = StoredStudy(space, list(halving.tried)), halving.measurements.processes.from_leader
    inner = sampler or TPESampler(seed=seed)
    on_leader(lambda: study.create(open_storage(url, folder), name, halving.budget.objective, inner))

    with suppress(OutOfTime):
        for size in (max(1, trials - 2 * (trials // 4)), trials // 4, trials // 4):
            batch = [space[index] for index in on_leader(partial(study.ask, list(islice(turns, size))))]
            if new := [candidate for candidate in batch if candidate.config not in halving.tried]:
                halving.run_rung(new, FIRST_RUNG_ITEMS)
            on_leader(partial(study.note_first_rung, halving.tried))
        halving.run_later_rungs(trials // 4)
    on_leader(lambda: study.tell(halving.tried))


def default_trials(items: int) -> int:
    """A few items cannot tell many settings apart."""
    return min(TRIALS, max(12, items))


def _turns(tiers: Collection[int], favour_budget: bool) -> list[int]:
    """The order in which tiers get a trial. With `favour_budget`, every second goes to the tier at the budget."""
    first, *others = sorted(tiers, key=lambda tier: (tier < 0, abs(tier)))
    others.sort(key=lambda tier: (abs(tier), tier < 0))
    return [tier for other in others for tier in (first, other)] if favour_budget and others else [first, *others]


class StoredStudy:
    """One trial for each setting. Under torchrun only the leader calls these methods."""

    def __init__(self, space: Sequence[Candidate], screened: Collection[AimConfig]) -> None:
        self.space, self.screened = space, screened
        self.trials: dict[Candidate, optuna.Trial] = {}

    def create(self, storage: optuna.storages.BaseStorage, name: str, axis: str, inner: BaseSampler) -> None:
        """A finished trial cannot change, so a resumed search replaces its study and replays its measurements."""
        if name in optuna.get_all_study_names(storage):
            optuna.delete_study(study_name=name, storage=storage)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # Optuna announces each new study
        self.study = optuna.create_study(storage=storage, study_name=name, directions=["minimize", "minimize"])
        self.study.sampler = self.sampler = SpaceSampler(self.space, inner)
        optuna.logging.set_verbosity(verbosity)
        self.study.set_user_attr("objectives", [axis, "loss"])
        for candidate, params in zip(self.space, self.sampler.params, strict=True):
            if candidate.label or candidate.config in self.screened:
                self.study.enqueue_trial(params, {"tier": candidate.tier})

    def ask(self, tiers: Sequence[int]) -> list[int]:
        """Places in the space: the enqueued settings, and then a proposal for each of `tiers` while any is left."""
        batch = [self._start(self.study.ask()) for _ in self.study.get_trials(states=[TrialState.WAITING])]
        for tier in tiers[: len(self.space) - len(self.trials)]:
            trial = self.study.ask()
            trial.set_user_attr("tier", tier)
            batch.append(self._start(trial))
        return batch

    def note_first_rung(self, tried: Mapping[AimConfig, Tried]) -> None:
        for candidate, trial in self.trials.items():
            if "first_rung_loss" not in trial.user_attrs and candidate.config in tried:
                trial.set_user_attr("first_rung_loss", tried[candidate.config].loss)

    def tell(self, tried: Mapping[AimConfig, Tried]) -> None:
        for candidate, trial in self.trials.items():
            if candidate.config not in tried:  # it ran out of memory, or the deadline came before its batch had run
                self.study.tell(trial, state=TrialState.FAIL)
            elif tried[candidate.config].finalist:
                self.study.tell(trial, [candidate.cost, tried[candidate.config].loss])
            else:
                self.study.tell(trial, state=TrialState.PRUNED)

    def _start(self, trial: optuna.Trial) -> int:
        params = {knob: trial.suggest_categorical(knob, values) for knob, values in self.sampler.choices.items()}
        index = self.sampler.params.index(params)
        config = self.space[index].config
        for key, value in {"candidate": index, "setting": str(config), "config": config.to_dict()}.items():
            trial.set_user_attr(key, value)
        self.trials[self.space[index]] = trial
        return index


def open_storage(url: str | None, folder: Path | None) -> optuna.storages.BaseStorage:
    if url is not None:
        try:
            return optuna.storages.RDBStorage(url)
        except Exception as error:  # each database driver has its own errors; their text may hold the password
            raise InputError(
                f"Cannot open the `storage` database ({type(error).__name__}). Check the URL, such as "
                "sqlite:///study.db, and that its driver is installed."
            ) from error
    if folder is None:
        return optuna.storages.InMemoryStorage()
    for stale in folder.glob(f"{JOURNAL}*"):  # a kill may have left a lock or half a line
        stale.unlink()
    path = str(folder / JOURNAL)
    return optuna.storages.JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))
