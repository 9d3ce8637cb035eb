"""Run by vLLM's own Python: load each job's export as its command says, and note the first steps of each answer.

One process takes every job, because starting vLLM costs far more than a tiny model does.
"""

import json
import sys
import traceback
from importlib import import_module
from pathlib import Path


def engine(job, *more):
    from vllm import LLM, EngineArgs, ModelRegistry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    sys.path.append(job["folder"])
    served = import_module(f"{next(Path(job['folder']).glob('aim_vllm_*')).name}.served")
    ModelRegistry.register_model(served.Model.__name__, served.Model)
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    options, _ = parser.parse_known_args(["--model", *job["words"], *more])
    return LLM.from_engine_args(EngineArgs.from_cli_args(options))


def answers(job):
    from vllm import SamplingParams

    llm, greedy = engine(job), SamplingParams(temperature=0, max_tokens=3, logprobs=20, ignore_eos=True)
    try:
        # The second round finds the prompts in the prefix cache.
        outputs = [llm.chat(job["chats"], greedy, chat_template_content_format="openai") for _ in range(2)]
    finally:
        llm.llm_engine.engine_core.shutdown()
    return [
        {
            "prompt_tokens": len(each.prompt_token_ids),
            "cached_tokens": each.num_cached_tokens,
            "logprobs": [{token: p.logprob for token, p in step.items()} for step in each.outputs[0].logprobs],
        }
        for batch in outputs
        for each in batch
    ]


if __name__ == "__main__":
    results = {}
    for name, job in json.loads(Path(sys.argv[1]).read_text()).items():
        try:
            results[name] = answers(job)
        except Exception as error:
            traceback.print_exc()
            results[name] = f"{type(error).__name__}: {error}"
    Path(sys.argv[2]).write_text(json.dumps(results))
