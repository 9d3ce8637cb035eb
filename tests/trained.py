"""A tiny model, trained in a few seconds to name an image's colour in the words that a test gives it."""

import json

import numpy as np
import torch
from PIL import Image

from aim_tune import AimConfig, prepare
from tests.checkpoints import _processor
from tests.tiny import tiny_model

COLOURS = [(230, 20, 20), (20, 230, 20), (20, 20, 230), (230, 230, 20)]
QUESTION = "Colour?"


def coloured(number):
    """An image of the colour `number % 4`. No two are the same."""
    noise = np.random.default_rng(number).integers(-20, 20, (16, 16, 3))
    return Image.fromarray((noise + COLOURS[number % len(COLOURS)]).astype(np.uint8))


def inputs_for(processor, number):
    content = [{"type": "image", "image": coloured(number)}, {"type": "text", "text": QUESTION}]
    return prepare(processor, [{"role": "user", "content": content}], AimConfig())


def train(folder, reply, opening=""):
    """`reply` makes the output for a colour's number, and `opening` ends the chat template."""
    model, processor = tiny_model("llava").requires_grad_(True), _processor("llava")
    processor.chat_template = processor.chat_template.replace(" A:", f" A:{opening}")
    prompts = [inputs_for(processor, number) for number in range(1000, 1008)]
    replies = [reply(number % len(COLOURS)) + processor.tokenizer.eos_token for number in range(len(prompts))]
    answer = processor.tokenizer(replies, add_special_tokens=False, return_tensors="pt")["input_ids"]
    prompt, pixels = (torch.cat([each[name] for each in prompts]) for name in ("input_ids", "pixel_values"))
    labels = torch.cat([torch.full_like(prompt, -100), answer], dim=1)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(600):
        loss = model(input_ids=torch.cat([prompt, answer], dim=1), pixel_values=pixels, labels=labels).loss
        if loss * answer.shape[1] < 0.3:
            break
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_colours(folder, label=None, items=32):
    rows = []
    for number in range(items):
        coloured(number).save(folder / f"{number}.png")
        answer = {"answer": label(number % len(COLOURS))} if label else {}
        rows.append({"image": f"{number}.png", "question": QUESTION} | answer)
    (folder / "colours.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "colours.jsonl"
