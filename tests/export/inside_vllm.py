"""Run by vLLM's own Python: load each job's export as its command says, and note the first steps of each answer.

One process takes every job, because starting vLLM costs far more than a tiny model does.
"""

import json
import pkgutil
import sys
import traceback
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path


def register(folder):
    """As the entry point does, but with the class at hand, which spares vLLM a process to inspect it in."""
    from vllm import ModelRegistry

    sys.path.append(folder)
    for package in Path(folder).glob("aim_vllm_*"):
        import_module(package.name).register()
        model = import_module(f"{package.name}.served").Model
        ModelRegistry.register_model(model.__name__, model)


def answers(job):
    from vllm import LLM, EngineArgs, SamplingParams
    from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    register(job["folder"])
    options = make_arg_parser(FlexibleArgumentParser()).parse_args(["--model", *job["words"]])
    llm = LLM.from_engine_args(EngineArgs.from_cli_args(options))
    greedy = SamplingParams(temperature=0, max_tokens=3, logprobs=20, ignore_eos=True)
    chatting = dict(
        chat_template_content_format=options.chat_template_content_format,
        chat_template_kwargs=options.default_chat_template_kwargs,
    )
    try:
        # The second round finds the prompts in the prefix cache.
        outputs = [llm.chat(job["chats"], greedy, **chatting) for _ in range(2)]
    finally:
        llm.llm_engine.engine_core.shutdown()
    return [
        {
            "prompt_tokens": len(each.prompt_token_ids),
            "cached_tokens": each.num_cached_tokens,
            "tokens": list(each.outputs[0].token_ids),
            "logprobs": [{token: p.logprob for token, p in step.items()} for step in each.outputs[0].logprobs],
        }
        for batch in outputs
        for each in batch
    ]


def remove(undo, method):
    """Play a later release of vLLM, in which `module:Class.method` has gone."""
    path, _, name = method.rpartition(".")
    owner = pkgutil.resolve_name(path)
    undo.callback(setattr, owner, name, vars(owner)[name])
    delattr(owner, name)


if __name__ == "__main__":
    results = {}
    for name, job in json.loads(Path(sys.argv[1]).read_text()).items():
        with ExitStack() as undo:
            if "without" in job:
                remove(undo, job["without"])
            try:
                results[name] = answers(job)
            except Exception as error:
                traceback.print_exc()
                results[name] = f"{type(error).__name__}: {error}"
    Path(sys.argv[2]).write_text(json.dumps(results))
