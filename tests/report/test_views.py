"""What the page says of each setting, and the commands that it gives."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aim_tune import AimConfig, Budget, Result, select, tune
from aim_tune.report import page_wording
from aim_tune.report.budgets import axes_of, stops_along
from aim_tune.report.views import views_of
from aim_tune.results.budget import NothingFits
from aim_tune.results.result import Interval

STORED = Path(__file__).parents[1] / "stored" / "1" / "run"


def as_measured(run, changes, budget):
    """The paper's plan as if it were a search, in which the settings of `changes` were confirmed."""
    holdout = Result.load(STORED).baseline.holdout

    def measured(point):
        change = {AimConfig(): Interval(0, 0, 0, 0), **changes}.get(point.config)
        score = change and replace(holdout, accuracy=58.2 + change.value, accuracy_change=change)
        return replace(point, basis="estimated", loss=point.loss + (point.config.reduces and 1), holdout=score)

    return select(replace(run, evidence="measured", trials=tuple(map(measured, run.trials))), budget, keep_limits=False)


def test_the_stops_are_what_select_chooses_at_any_budget():
    run = tune(budget=Budget(tflops=15), price_per_hour=2)
    assert [axis.name for axis in axes_of(run)] == ["Request time", "First token", "FLOPs", "Memory", "Money"]
    for axis in axes_of(run):
        stops, costs = stops_along(run, axis), [axis.cost(point) for point in run.trials]
        for limit in np.geomspace(0.98 * min(costs), 0.999 * axis.cost(run.baseline), 25):
            below = [stop.point.config for stop in stops if stop.limit <= limit]
            try:
                assert select(run, axis.budget(run, limit), keep_limits=False).chosen.config == below[-1]
            except NothingFits:
                assert not below


@pytest.mark.parametrize("source", ["paper", "stored"])
def test_each_command_gives_its_setting(command, paper_folder, tmp_path, source):
    shutil.copytree({"paper": paper_folder, "stored": STORED}[source], tmp_path / "RUN")
    others = [view for view in views_of(Result.load("RUN")) if not (view.is_choice or view.is_unreduced)]
    assert others
    for view in others[::3]:
        *words, flag, _ = shlex.split(view.commands[0][1])[1:]
        status, out, _ = command(*words, "--json")
        assert (status, flag, json.loads(out)["chosen"]["config"]) == (0, "--out", view.point.config.to_dict())


def test_the_commands_of_a_published_plan_end_in_its_export(command, paper_folder, tmp_path):
    shutil.copytree(paper_folder, tmp_path / "RUN")
    choice = next(view for view in views_of(Result.load("RUN")) if view.is_choice)
    status, out, _ = command(*shlex.split(choice.commands[-1][1])[1:], "--json")
    manifest = json.loads(out)
    assert (status, manifest["evidence"], manifest["config"]) == (0, "published", choice.point.config.to_dict())


def test_a_setting_that_is_slower_and_no_better_is_never_exported():
    slow, fast = AimConfig(0.25, 14, 22, frames=192), AimConfig(0.25)
    changes = {slow: Interval(-1, -2, 0, -2), fast: Interval(-1, -2, 0, -2)}
    run = as_measured(tune(budget=Budget(tflops=99), search_inputs=True), changes, Budget(tflops=15))
    views = {view.point.config: view for view in views_of(run)}
    assert run.speedup(views[slow].point) < 1 and views[slow].verdict == "keep"
    exported = [view for view in views.values() if "export" in str(view.commands)]
    assert exported and all(run.speedup(view.point) > 1.02 for view in exported)
    for view in exported:  # what was not measured is measured first
        assert ("aim-tune eval" in str(view.commands)) == (view.point.holdout is None)


def test_a_setting_behind_a_failed_test_is_not_called_proved():
    safer, lucky = AimConfig(0.5), AimConfig(1 / 8)
    changes = {safer: Interval(-1, -6, 4, -5), lucky: Interval(0, -2, 2, -1.5)}
    run = as_measured(tune(budget=Budget(tflops=15)), changes, Budget(max_drop=3))
    views = {view.point.config: view for view in views_of(run)}
    assert run.verdict == "keep" and not views[AimConfig()].commands
    assert views[lucky].verdict == views[safer].verdict == "unproved"
    assert "did not prove it" in views[lucky].headline


def test_a_setting_is_not_said_to_fit_a_budget_or_a_device_that_it_is_over():
    run = as_measured(tune(budget=Budget(tflops=15)), {}, Budget(tflops=15))
    device = replace(run.costing.deployment.device, memory_gb=next(p.memory_gb for p in run.trials[2:]) + 0.001)
    views = {v.point.config: v for v in views_of(replace(run, costing=run.costing.with_deployment(device=device)))}
    assert views[AimConfig(1 / 2)].verdict == "too large" and not views[AimConfig(1 / 2)].commands
    assert views[AimConfig(1 / 8)].fits and not views[AimConfig(1 / 4)].fits


def test_it_says_when_nothing_over_the_budget_was_tried():
    run = tune(budget=Budget(tflops=15))
    assert "None over" not in page_wording.tried_text(run, views_of(run))
    within = [point for point in run.trials if point.llm_tflops <= 15 or point.config == run.baseline.config]
    run = select(replace(run, trials=tuple(within)))
    assert "None over the run's own budget was tried" in page_wording.tried_text(run, views_of(run))
