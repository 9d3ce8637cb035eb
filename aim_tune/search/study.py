"""The Optuna study that records a search, for optuna-dashboard and for the user's own analysis."""

from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from aim_tune.search.proposals import distributions, parameters
from aim_tune.search.race import Race
from aim_tune.search.space import Candidate
from analytic.errors import InputError

JOURNAL = "optuna-journal.log"


def open_storage(url: str | None, folder: Path | None) -> optuna.storages.BaseStorage:
    """The measurement cache is what resumes a run, so the folder's journal starts afresh, clear of what a kill left in it."""
    if url is not None:
        try:
            return optuna.storages.RDBStorage(url)
        except Exception as error:  # each database driver has its own errors; their text may hold the password
            raise InputError(
                f"Cannot open the --storage database ({type(error).__name__}). Check the URL, such as "
                "sqlite:///study.db, and that its driver is installed."
            ) from error
    if folder is None:
        return optuna.storages.InMemoryStorage()
    for stale in folder.glob(f"{JOURNAL}*"):
        stale.unlink()
    path = str(folder / JOURNAL)
    return optuna.storages.JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))


class StudyRecord:
    """A trial runs while its setting is in the race. It is pruned if it drops out, and complete as a finalist."""

    def __init__(self, storage: optuna.storages.BaseStorage, name: str, axis: str, space: Sequence[Candidate]) -> None:
        self.study = optuna.create_study(
            storage=storage, study_name=name, directions=["minimize"] * 2, load_if_exists=True
        )
        self.study.set_user_attr("objectives", [axis, "loss"])
        self.ranges = distributions(space)
        self.numbers = {trial.user_attrs["setting"]: trial.number for trial in self.study.get_trials(deepcopy=False)}

    def enter(self, candidate: Candidate) -> None:
        if (setting := str(candidate.config)) not in self.numbers:
            attributes = {"setting": setting, "config": candidate.config.to_dict()}
            self.study.add_trial(
                optuna.trial.create_trial(
                    state=TrialState.RUNNING,
                    params=parameters(candidate),
                    distributions=self.ranges,
                    user_attrs=attributes,
                )
            )
            self.numbers[setting] = len(self.numbers)

    def close(self, race: Race) -> None:
        finalists = {str(each.config): [each.cost, race.standings[each].loss] for each in race.running}
        for setting, number in self.numbers.items():
            state = TrialState.COMPLETE if setting in finalists else TrialState.PRUNED
            self.study.tell(number, finalists.get(setting), state, skip_if_finished=True)
