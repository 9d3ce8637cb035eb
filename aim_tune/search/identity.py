"""What tells one run from another, and what a run records of how it was made."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from aim_tune.data.media import joint_digest
from aim_tune.evaluate.loading import best_device
from aim_tune.evaluate.subject import Subject
from aim_tune.results.folder import SCORING_RULES
from aim_tune.results.holdout import Holdout
from aim_tune.search.plan import Plan
from aim_tune.source_digest import source_digest
from analytic.steps.preprocess import Preprocessing


def run_name(subject: Subject, plan: Plan, identity: dict[str, Any]) -> str:
    """The model's name and a hash of what was asked for, so that the same command finds the same folder."""
    fixed = sorted((name, value) for name, value in plan.fixed.items() if not callable(value))
    search = (plan.search.trials, plan.search.passes, plan.search.search_inputs)
    meaning = (plan.budget, plan.deployment, plan.answer_tokens, plan.statistic, plan.text_tokens, search, fixed)
    return f"{Path(subject.files.source).name}-{joint_digest(identity, meaning)[:8]}"


def identity_of(subject: Subject, plan: Plan) -> dict[str, Any]:
    """All that a stored measurement depends on."""
    own_function = next(filter(callable, plan.fixed.values()), None)
    return {
        "scoring_rules": SCORING_RULES,
        # A folder may move, so it is known by its content alone.
        "model": f"the folder with content {subject.files.revision}" if subject.files.folder else subject.files.source,
        "revision": subject.files.revision,
        "dtype": subject.dtype,
        **{each.name: getattr(subject.unreduced, each.name) for each in Preprocessing.parameters()},
        "data_hash": subject.data.digest,
        "max_new_tokens": subject.lengths.max_new_tokens,
        "seed": plan.seed,
        "own_ranker": own_function and source_digest(own_function),
    }


def provenance_of(subject: Subject, search_items: int, holdout: Holdout) -> dict[str, Any]:
    versions = {}
    for name in ("aim-tune", "torch", "transformers", "optuna"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {
        "model": subject.files.source,
        "demo": subject.data.is_demo,
        "search_items": search_items,
        "holdout_rows": [item.row for item in holdout.items],
        "evaluated_on": best_device().type,
        "versions": versions,
    }
