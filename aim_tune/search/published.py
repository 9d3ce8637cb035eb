"""Plan from the scores that the AIM paper measured (Zhong et al., arXiv 2412.03248v1, Tables 2 to 5)."""

from aim_tune.config import AimConfig
from aim_tune.results.choice import decide
from aim_tune.results.costing import Costing
from aim_tune.results.result import Point, Result, Scores
from aim_tune.search.plan import Plan
from analytic.errors import InputError
from analytic.presets import PRESETS

BENCHMARKS = {"llava-ov-7b": "VideoMME", "llava-1.5-7b": "VQAv2"}

# Table 7's last four rows are left out: their printed costs do not follow from their printed settings.
SCORES = {
    "llava-ov-7b": {
        AimConfig(): 58.2,
        AimConfig(1 / 2): 58.5,
        AimConfig(1 / 4): 58.0,
        AimConfig(1 / 8): 56.6,
        AimConfig(1 / 16): 53.6,
        AimConfig(1 / 32): 52.3,
        AimConfig(1 / 64): 50.9,
        AimConfig(0.25, 21, 29): 58.0,
        AimConfig(0.25, 14, 29): 57.7,
        AimConfig(0.25, 7, 29): 57.4,
        AimConfig(0.25, 21, 22): 58.1,
        AimConfig(0.25, 14, 22): 58.2,
        AimConfig(0.25, 7, 22): 56.8,
        AimConfig(0.25, 14, 15): 54.3,
        AimConfig(0.25, 7, 15): 52.9,
        AimConfig(0.25, 7, 8): 41.9,
        AimConfig(0.25, 14, 22, frames=192): 59.2,
    },
    "llava-1.5-7b": {AimConfig(): 78.5, AimConfig(0.125, 13, 21): 69.0},
}


def plan_published(name: str, plan: Plan) -> Result:
    preset, unreduced, budget = PRESETS[name], AimConfig(), plan.budget
    scores = {unreduced: SCORES[name][unreduced]}
    for config, score in SCORES[name].items():
        is_allowed = config.agrees_with(plan.fixed) and config.runs_on(plan.deployment.target)
        if is_allowed and (plan.tries_more_frames or not config.frames):
            scores[config] = score
    if len(scores) == 1 and plan.fixed:
        raise InputError(
            "The paper measured no such setting. Cost it with `aim-tune cost`, or measure it with `model`."
        )
    requests = {config.preprocessing: [preset.request_with(config.frames, plan.text_tokens)] for config in scores}
    costing = Costing.of(preset.shape, plan.deployment, "mean", requests)
    predictions = costing.predictions(list(scores))
    drops = {config: round(scores[unreduced] - score, 1) for config, score in scores.items()}
    trials = tuple(
        Point(**predictions[config], config=config, estimate=Scores(score), basis="published", loss=drops[config])
        for config, score in scores.items()
    )
    baseline = trials[0]
    notes = (
        f"Nothing was run: the accuracies are the {BENCHMARKS[name]} scores published in the AIM paper "
        "(arXiv 2412.03248), which gives no intervals.",
    )
    run = Result(
        "published", preset.hub_id, BENCHMARKS[name], "accuracy", budget, baseline, baseline, (), trials, costing, notes
    )
    return decide(run)
