"""Put AIM into a stock model, and take it out again."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import transformers
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.runtime.cache import check_cache, is_thinned
from aim_tune.runtime.decoder import run_decoder
from aim_tune.runtime.encoder.patch import reduced_encoder
from aim_tune.runtime.kernel import intercept, stock_kernel
from aim_tune.runtime.layers import NO_MASK, LayerKinds
from aim_tune.runtime.prompt import Prompt, answer_in, media_in
from aim_tune.runtime.state import ForwardState
from aim_tune.runtime.undo import set_attribute, wrap
from analytic.errors import InputError
from analytic.families import family_of
from analytic.steps.encode import Encoding
from analytic.steps.step import Step

Model = TypeVar("Model")

HOOKS: dict[type[Step], Callable[[Any, Any], AbstractContextManager[Any]]] = {
    Encoding: lambda model, config: reduced_encoder(model, config.encoder_ratio, config.encoder_method),
}
"""For a step that acts outside the decoder: from the model and the config, a context that patches it."""

TRANSFORMERS_RELEASE = "5.27"
"""The runtime reaches into the decoder's layers, whose arguments change between releases, and then fails in silence."""

_installing = threading.Lock()


def apply(model: Model, config: AimConfig) -> AbstractContextManager[Model]:
    """Reduce the visual tokens of every call to `model`, from any thread, until the block ends."""
    return patched(model, config)


@contextmanager
def patched(wrapped: Any, config: AimConfig, new_state: Callable[..., ForwardState] = ForwardState) -> Iterator[Any]:
    """`apply`, with a maker of each call's state. Another than the usual sees every prompt, even if none is cut."""
    if not transformers.__version__.startswith(f"{TRANSFORMERS_RELEASE}."):
        raise InputError(
            f"AIM needs transformers {TRANSFORMERS_RELEASE}, and could give wrong answers under "
            f"{transformers.__version__}. Run `pip install 'transformers=={TRANSFORMERS_RELEASE}.*'`. vLLM brings "
            "another release, so give it an environment of its own."
        )
    if not isinstance(config, AimConfig):
        raise InputError(f"apply takes an AimConfig, not a {type(config).__name__}. Use AimConfig.load for a file.")
    if config.lacks_function:
        raise InputError("This config was tuned with your own ranker. Give it back: replace(config, ranker=function).")
    family_of(wrapped)
    # A PEFT or torch.compile wrapper forwards attributes, but the calls go to the model inside it.
    model = next(module for module in wrapped.modules() if hasattr(type(module), "get_decoder"))
    decoder = model.get_decoder()
    kinds = LayerKinds.of(decoder.config)
    with ExitStack() as undo:
        with _installing:
            if "_aim_config" in vars(decoder):
                raise InputError(f"This model already runs {decoder._aim_config}. Leave that `apply` block first.")
            set_attribute(undo, decoder, "_aim_config", config)
        for step in config.steps_on():
            if step in HOOKS:
                undo.enter_context(HOOKS[step](model, config))
        if hasattr(model, "generate") and config.shortens_prompt:
            wrap(undo, model, "generate", partial(_generate, model))
        if model.base_model is not model:
            wrap(undo, model, "forward", _mark_answer)
        follows = config.shortens_prompt or new_state is not ForwardState
        wrap(undo, model.base_model, "forward", partial(_read_prompt, model, follows))
        wrap(undo, decoder, "forward", partial(_enter_decoder, partial(new_state, model, config, kinds)))
        for number, layer in enumerate(decoder.layers):
            wrap(undo, layer, "forward", partial(_enter_layer, number))
        attentions = [layer.self_attn for layer, linear in zip(decoder.layers, kinds.linear, strict=True) if not linear]
        intercept(undo, attentions, "aim", _attend)
        yield wrapped


def _generate(model: Any, generate: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    def option(name: str) -> Any:
        configs = (kwargs.get("generation_config"), model.generation_config)
        values = [kwargs[name]] if name in kwargs else [getattr(config, name, None) for config in configs]
        return next((value for value in values if value is not None), None)

    if media_in(kwargs):
        if option("use_cache") is False:
            raise InputError("Without a cache every step would rank again, with the answer voting. Set use_cache=True.")
        if option("prefill_chunk_size"):
            raise InputError("prefill_chunk_size splits frames and hides the question from the ranking. Leave it out.")
        if option("cache_implementation") not in (None, "dynamic", "hybrid"):
            raise InputError(
                f"The {option('cache_implementation')} cache cannot hold a different number of tokens in each layer. "
                "Use the default dynamic cache."
            )
        if any(option(name) for name in ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")):
            raise InputError(
                "Assisted decoding adds guessed tokens to the prompt, where they would vote. Leave it out."
            )
    return generate(**kwargs)


def _mark_answer(forward: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("labels") is not None:
        kwargs["aim_answer"] = answer_in(kwargs["labels"])
    return forward(**kwargs)


def _read_prompt(model: Any, reduces: bool, forward: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Note what the decoder will no longer be told: the ids, and which media came with them."""
    answer, past = kwargs.pop("aim_answer", None), kwargs.get("cache", kwargs.get("past_key_values"))
    ids, mask, media = kwargs.get("input_ids"), kwargs.get("attention_mask"), media_in(kwargs)
    continues = is_thinned(past)
    if reduces and ids is None and (media or not continues):
        raise InputError("AIM finds visual tokens by their ids. Pass input_ids, not inputs_embeds.")
    if not continues and not (reduces and media):
        return forward(**kwargs)
    if media:
        check_cache(past)
        if model.training and model.is_gradient_checkpointing:
            raise InputError("Gradient checkpointing would run layers twice, which AIM cannot follow. Turn it off.")
    if mask is not None and (not isinstance(mask, Tensor) or mask.ndim != 2):
        raise InputError("AIM builds each layer's own mask. Pass a 2D attention_mask of ones and zeros.")
    family = family_of(model)
    bidirectional = family.bidirectional and bool(media) and kwargs.get("token_type_ids") is not None
    if not (family.mrope and media):  # M-RoPE positions are worked out from the mask
        kwargs["attention_mask"] = None if family.mrope else NO_MASK
    return forward(**kwargs, aim_prompt=Prompt(ids, media, mask, answer, bidirectional))


def _enter_decoder(new_state: Callable[[Prompt], ForwardState], forward: Callable[..., Any], kwargs: Any) -> Any:
    prompt = kwargs.pop("aim_prompt", None)
    return forward(**kwargs) if prompt is None else run_decoder(new_state(prompt), forward, kwargs)


def _enter_layer(number: int, forward: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    state, hidden = kwargs.pop("aim_state", None), kwargs.pop("hidden_states")
    return forward(hidden, **kwargs) if state is None else state.run_layer(number, forward, hidden, kwargs)


def _attend(module: Any, query: Tensor, key: Tensor, *args: Any, aim_state: Any = None, **kwargs: Any) -> Any:
    """Show the ranker this layer's queries and keys, then run the model's own kernel."""
    if aim_state is not None:
        aim_state.record(query, key, kwargs.get("scaling"))
    return stock_kernel(module)(query, key, *args, **kwargs)
