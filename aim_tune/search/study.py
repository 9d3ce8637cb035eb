"""The Optuna study that drives a search. It proposes settings in batches, and is told how they ended."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import optuna
from optuna.samplers import BaseSampler, TPESampler
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from aim_tune.evaluate.measurements import Measurements, OutOfTime
from aim_tune.search.halving import FIRST_RUNG_ITEMS, SuccessiveHalving, Tried
from aim_tune.search.sampler import SpaceSampler
from aim_tune.search.space import Candidate
from analytic.errors import InputError

TRIALS = 48
JOURNAL = "optuna-journal.log"


def run_study(
    measurements: Measurements,
    places: Sequence[int],
    space: Sequence[Candidate],
    *,
    trials: int | None = None,
    seed: int = 0,
    favour_budget: bool = True,
    deadline: float = float("inf"),
    url: str | None = None,
    folder: Path | None = None,
    name: str = "search",
    axis: str = "cost",
    sampler: BaseSampler | None = None,
) -> SuccessiveHalving:
    """Search `space` on the items at `places`. With `favour_budget`, half of the trials go to the costliest tier."""
    halving = SuccessiveHalving(measurements, places, any(candidate.sees_more for candidate in space))
    if not space:
        return halving
    trials = trials or min(TRIALS, max(12, 3 * len(places) // 2))  # a few items cannot tell many settings apart
    tiers = sorted({candidate.tier for candidate in space})
    if favour_budget and len(tiers) > 1:
        tiers = [tier for cheaper in tiers[1:] for tier in (tiers[0], cheaper)]
    turns = cycle(tiers)
    study, on_leader = StoredStudy(space), measurements.processes.from_leader
    on_leader(lambda: study.create(open_storage(url, folder), name, axis, sampler or TPESampler(seed=seed)))

    try:
        for size in (max(1, trials // 2), trials // 6, trials // 6, trials // 6):
            batch = on_leader(partial(study.ask, list(islice(turns, size))))
            candidates = [*halving.tried, *(space[index] for index in batch)]
            if not halving.tried:  # one block always runs, so that there is an answer however short the time is
                halving.run_rung(candidates, min(FIRST_RUNG_ITEMS, measurements.block))
                measurements.deadline = deadline
            halving.run_rung(candidates, FIRST_RUNG_ITEMS)
            on_leader(partial(study.note_first_rung, halving.tried))
        halving.run_later_rungs(trials // 6, favour_budget)
    except OutOfTime:
        halving.finished = False
    measurements.deadline = float("inf")
    on_leader(lambda: study.tell(halving.tried))
    return halving


class StoredStudy:
    """One trial for each setting. Under torchrun only the leader calls these methods."""

    def __init__(self, space: Sequence[Candidate]) -> None:
        self.space = space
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
            if candidate.label:
                self.study.enqueue_trial(params, {"tier": candidate.tier})

    def ask(self, tiers: Sequence[int]) -> list[int]:
        """Places in the space: the enqueued settings, and then a proposal for each of `tiers` while any is left."""
        batch = [self._start(self.study.ask()) for _ in self.study.get_trials(states=[TrialState.WAITING])]
        for tier in tiers[: len(self.space) - len(self.trials)]:
            trial = self.study.ask()
            trial.set_user_attr("tier", tier)
            batch.append(self._start(trial))
        return batch

    def note_first_rung(self, tried: Mapping[Candidate, Tried]) -> None:
        for candidate, trial in self.trials.items():
            if "first_rung_loss" not in trial.user_attrs:
                trial.set_user_attr("first_rung_loss", tried[candidate].loss)

    def tell(self, tried: Mapping[Candidate, Tried]) -> None:
        for candidate, trial in self.trials.items():
            if candidate not in tried:  # the deadline came before its batch had run
                self.study.tell(trial, state=TrialState.FAIL)
            elif tried[candidate].finalist:
                self.study.tell(trial, [candidate.cost, tried[candidate].loss])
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
