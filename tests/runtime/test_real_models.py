"""The contract on real SmolVLM weights. Video, which costs more, is in bfloat16 only where that is native."""

import pytest
import torch

from aim_tune import AimConfig, apply, prepare
from aim_tune.data import demo_slice
from aim_tune.evaluate.prompts import conversation
from aim_tune.evaluate.subject import Subject
from aim_tune.model_files import read_model

pytestmark = pytest.mark.real_model


@pytest.fixture(autouse=True)
def best_device():
    """Real models are placed by the loader."""


@pytest.mark.parametrize(
    ("name", "kind", "sizes", "dtype"),
    [
        ("HuggingFaceTB/SmolVLM-256M-Instruct", "image", dict(image_size=512), "bfloat16"),
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "video", dict(frames=2), None),
    ],
)
def test_real_weights_keep_the_contract_and_their_answers(name, kind, sizes, dtype):
    data, unreduced, config = (
        demo_slice(kind, limit=3),
        AimConfig(**sizes),
        AimConfig(0.75, 16, 28, "question", **sizes),
    )
    evaluator = Subject.of(read_model(name), data, unreduced, dtype).measurements().evaluator
    model, item = evaluator.model, data.items[0]
    inputs = evaluator.features.batch([item], unreduced)
    plain = prepare(evaluator.prompts.processor, conversation(item), config)
    assert inputs["input_ids"].tolist() == plain["input_ids"].tolist()

    with torch.inference_mode():
        stock = model(**inputs).logits
        with apply(model, AimConfig(1.0, 30, 31)):
            assert torch.equal(model(**inputs).logits, stock)
        with apply(model, config):
            cache = model(**inputs, use_cache=True).cache
    request = evaluator.prompts.request(item, unreduced)
    counts = config.tokens_per_layer(48 * len(request.frames), 30)
    assert [layer.keys.shape[2] for layer in cache.layers] == [request.text_tokens + count for count in counts]

    together = [answer.text for answer in evaluator.generate(data.items, config)]
    assert together == [evaluator.generate([each], config)[0].text for each in data.items]
    assert sum(each.score(text).value for each, text in zip(data.items, together, strict=True)) >= 2
