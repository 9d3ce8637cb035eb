"""The encoder step written the slow and obvious way, sharing no code with the product.

Merging gives every patch its survivor's mean and position, and runs the stock blocks on the whole grid. That is the
same thing: `n` equal keys weigh as much as one with `log n` added to its logits.
"""

import math
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from fractions import Fraction

import torch
from torch.nn.functional import interpolate

from tests.plain_ward import plain_ward

PATCH, FOLD, WINDOW = 4, 2, 4
"""The tiny models' pixels along a patch, and Qwen's patches along a token and along a window."""


@contextmanager
def plain_encoder(model, ratio, method):
    packed = model.config.model_type.startswith(("qwen", "glm"))
    base = model.base_model
    tower = base.visual if packed else getattr(base, "vision_tower", None) or base.vision_model
    merge, downscale = (_merge_packed, _downscale_packed) if packed else (_merge_tiles, _downscale_tiles)
    if model.config.model_type in ("mistral3", "lfm2_vl", "gemma4"):
        merge, downscale = _merge_grids, _downscale_grids
    with ExitStack() as hooks:
        if ratio < 1:
            for hook in (merge if method == "merge" else downscale)(tower, ratio):
                hooks.enter_context(hook)
        yield


def _spread(patches, ratio):
    """Each patch's survivor's mean, and that survivor's original index."""
    survivors, weights = plain_ward(patches, max(1, math.floor(len(patches) * Fraction(str(ratio)))), pace=4)
    own = weights.argmax(dim=0)
    return (weights.to(patches) @ patches)[own], torch.tensor(survivors)[own]


def _class_tokens(tower):
    return int(type(tower).__name__.startswith(("CLIP", "InternVL")))


def _merge_tiles(tower, ratio):
    def before(module, args, kwargs):
        for tile in args[0] if args else kwargs["inputs_embeds"]:
            tile[_class_tokens(tower) :] = _spread(tile[_class_tokens(tower) :], ratio)[0]

    yield tower.encoder.register_forward_pre_hook(before, with_kwargs=True)


def _places(grids, windowed=False):
    """The image, frame, row and column of each patch, in the order of Qwen's input, or of its windows."""
    places = [
        (image, frame, row, column)
        for image, (frames, rows, columns) in enumerate(grids)
        for frame in range(frames)
        for row in range(rows)
        for column in range(columns)
    ]
    return sorted(places, key=lambda p: (_window(p, windowed), p[2] // FOLD, p[3] // FOLD, p[2], p[3]))


def _window(place, windowed):
    image, frame, row, column = place
    return (image, frame, row // WINDOW, column // WINDOW) if windowed else (image, frame)


def _merge_packed(tower, ratio):
    windowed, seen = "2_5" in type(tower).__name__, {}

    def note(module, args, kwargs):
        seen["windows"] = [_window(place, windowed) for place in _places(kwargs["grid_thw"].tolist(), windowed)]

    def before(module, args, kwargs):
        hidden, (cos, sin) = args[0], kwargs["position_embeddings"]
        for window in set(seen["windows"]):
            patches = torch.tensor([index for index, each in enumerate(seen["windows"]) if each == window])
            hidden[patches], origin = _spread(hidden[patches], ratio)
            cos[patches], sin[patches] = cos[patches[origin]], sin[patches[origin]]

    yield tower.register_forward_pre_hook(note, with_kwargs=True)
    yield tower.blocks[0].register_forward_pre_hook(before, with_kwargs=True)


def _smaller(side, ratio):
    return max(1, round(side * ratio**0.5))


def _downscale_tiles(tower, ratio):
    first, seen = _class_tokens(tower), {}

    def before(module, args, kwargs):
        pixels = args[0] if args else kwargs["pixel_values"]
        seen["side"] = pixels.shape[-1] // PATCH
        small = _smaller(seen["side"], ratio) * PATCH
        kwargs["pixel_values"] = interpolate(pixels, (small, small), mode="bicubic", antialias=True)
        kwargs.pop("patch_attention_mask", None)
        return (), {**kwargs, "interpolate_pos_encoding": True}

    def positions(table, args, output):
        small = _smaller(seen["side"], ratio)
        grid = table.weight.T.reshape(1, -1, seen["side"], seen["side"])
        return interpolate(grid, small, mode="bicubic", align_corners=True).flatten(2).mT

    def enlarged(hidden):
        small = _smaller(seen["side"], ratio)
        grid = hidden[:, first:].mT.reshape(len(hidden), -1, small, small)
        return torch.cat([hidden[:, :first], interpolate(grid, seen["side"], mode="bilinear").flatten(2).mT], dim=1)

    def after(module, args, output):
        output.last_hidden_state = enlarged(output.last_hidden_state)
        if output.hidden_states:
            output.hidden_states = tuple(each if each is None else enlarged(each) for each in output.hidden_states)

    yield tower.register_forward_pre_hook(before, with_kwargs=True)
    yield tower.register_forward_hook(after)
    if type(tower).__name__.startswith(("Idefics3", "SmolVLM")):
        yield tower.embeddings.position_embedding.register_forward_hook(positions)


def _resized(values, grids, places, new_grids, side, **how):
    """Resize a sequence of patches that are [planes, side, side] each, and give it in the order of Qwen's input."""
    values = values.view(len(values), -1, side, side)
    images = [values.new_zeros(count, values.shape[1], rows * side, columns * side) for count, rows, columns in grids]

    def patch(image, frame, row, column):
        return images[image][frame, :, row * side : (row + 1) * side, column * side : (column + 1) * side]

    for value, place in zip(values, places, strict=True):
        patch(*place).copy_(value)
    for image, (_, rows, columns) in enumerate(new_grids):
        images[image] = interpolate(images[image], (rows * side, columns * side), **how)
    return torch.stack([patch(*place).flatten() for place in _places(new_grids)])


def _downscale_packed(tower, ratio):
    windowed, seen = "2_5" in type(tower).__name__, {}

    def before(module, args, kwargs):
        grids = seen["grids"] = kwargs["grid_thw"].tolist()
        small = seen["small"] = [[t, *(FOLD * _smaller(side // FOLD, ratio) for side in sides)] for t, *sides in grids]
        pixels = _resized(args[0], grids, _places(grids), small, PATCH, mode="bicubic", antialias=True)
        return (pixels,), {**kwargs, "grid_thw": torch.tensor(small)}

    def project(merger, args, output):
        places = _places(seen["small"], windowed)
        seen[merger] = merger.forward(_resized(args[0], seen["small"], places, seen["grids"], 1, mode="bilinear"))

    def after(module, args, output):
        output.pooler_output = seen[tower.merger]
        if deepstack:
            output.deepstack_features = [seen[merger] for merger in deepstack]

    def enlarge(norm, args):
        return _resized(args[0], seen["small"], _places(seen["small"]), seen["grids"], 1, mode="bilinear")

    deepstack = list(getattr(tower, "deepstack_merger_list", ()))
    yield tower.register_forward_pre_hook(before, with_kwargs=True)
    if type(tower).__name__.startswith("Glm"):
        yield tower.post_layernorm.register_forward_pre_hook(enlarge)
        return
    yield from (merger.register_forward_hook(project) for merger in (tower.merger, *deepstack))
    yield tower.register_forward_hook(after)


def _pictures(args, kwargs):
    """Each image that a tower of Pixtral, SigLIP 2 or Gemma 4 is called with, and where its patches lie in a state."""
    pixels, start = args[0] if args else kwargs["pixel_values"], 0
    for number, image in enumerate(pixels):
        if "image_sizes" in kwargs:
            height, width = kwargs["image_sizes"][number].tolist()
            count = height * width // PATCH**2
            yield image[:, :height, :width], (0, slice(start, start + count))
            start += count
            continue
        if "spatial_shapes" in kwargs:
            rows, columns = kwargs["spatial_shapes"][number].tolist()
        else:
            columns, rows = (kwargs["pixel_position_ids"][number].max(dim=0).values + 1).tolist()
        lines = [torch.cat(list(line.view(columns, PATCH, PATCH, 3)), dim=1) for line in image.split(columns)[:rows]]
        yield torch.cat(lines).permute(2, 0, 1), (number, slice(rows * columns))


def _blocks(tower):
    return getattr(tower, "transformer", None) or tower.encoder


def _merge_grids(tower, ratio):
    seen = {}

    def note(module, args, kwargs):
        seen["places"] = [place for _, place in _pictures(args, kwargs)]

    def before(module, args, kwargs):
        hidden = args[0] if args else kwargs["inputs_embeds"]
        if "pixel_position_ids" in kwargs:
            kwargs["pixel_position_ids"] = kwargs["pixel_position_ids"].clone()
        for row, patches in seen["places"]:
            hidden[row, patches], origin = _spread(hidden[row, patches], ratio)
            positions = kwargs.get("position_embeddings", ())
            for each in [kwargs["pixel_position_ids"][row]] if "pixel_position_ids" in kwargs else positions:
                each[patches] = each[patches][origin]
        return args, kwargs

    yield tower.register_forward_pre_hook(note, with_kwargs=True)
    yield _blocks(tower).register_forward_pre_hook(before, with_kwargs=True)


def _alone(tower, picture):
    """What a stock tower's blocks give for one picture, as [1, width, rows, columns]."""
    rows, columns, outputs = picture.shape[1] // PATCH, picture.shape[2] // PATCH, []
    squares = [square for line in picture.split(PATCH, dim=1) for square in line.split(PATCH, dim=2)]
    pixels = torch.stack([square.permute(1, 2, 0).flatten() for square in squares])[None]
    with _blocks(tower).register_forward_hook(lambda _, args, output: outputs.append(output.last_hidden_state)):
        if hasattr(tower, "transformer"):
            tower(picture[None])
        elif hasattr(tower, "embeddings"):
            tower(pixels, torch.ones(1, rows * columns), torch.tensor([[rows, columns]]))
        else:
            places = torch.tensor([[[column, row] for row in range(rows) for column in range(columns)]])
            embedded = tower.patch_embedder(pixels, places, places[..., 0] < 0)
            tower.encoder(embedded, torch.ones(1, rows * columns), places)
    return outputs[0][0].T.reshape(1, -1, rows, columns)


def _downscale_grids(tower, ratio):
    stock, seen = deepcopy(tower), {}

    def note(module, args, kwargs):
        seen["pictures"] = list(_pictures(args, kwargs))

    def after(module, args, output):
        for picture, place in seen["pictures"]:
            grid = [side // PATCH for side in picture.shape[1:]]
            small = [_smaller(side, ratio) * PATCH for side in grid]
            hidden = _alone(stock, interpolate(picture[None], small, mode="bicubic", antialias=True)[0])
            output.last_hidden_state[place] = interpolate(hidden, grid, mode="bilinear")[0].flatten(1).T

    yield tower.register_forward_pre_hook(note, with_kwargs=True)
    yield _blocks(tower).register_forward_hook(after)
