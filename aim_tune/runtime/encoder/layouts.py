"""How each of the gridded towers holds its images, and what its blocks need to know of their patches."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import is_flash_attention_requested

Sides = tuple[int, int]
"""The rows and columns of an image's patches."""


class Layout:
    """By default, pixels and states are [images, patches, values]: each image row by row, and then its padding."""

    blocks = "encoder"
    """The tower's module that runs them."""

    def grids(self, inputs: dict[str, Any], patch: int) -> list[Sides]:
        """From the arguments of the tower."""
        raise NotImplementedError

    def embed(self, tower: Any, images: list[Tensor], places: Tensor, grids: list[Sides]) -> Tensor:
        """What the first block would get for these images, as [patches, width]."""
        raise NotImplementedError

    def keywords(self, tower: Any, hidden: Tensor, places: Tensor, lengths: list[int]) -> dict[str, Any]:
        """The blocks' arguments that describe the patches. Padding needs no mask, since it has no size."""
        return {"attention_mask": None}

    def images(self, pixels: Tensor, grids: list[Sides], patch: int) -> list[Tensor]:
        """Each as [channels, height, width]."""
        squares = (
            each[: rows * columns].view(rows, columns, patch, patch, -1)
            for each, (rows, columns) in zip(pixels, grids, strict=True)
        )
        return [each.permute(4, 0, 2, 1, 3).flatten(3, 4).flatten(1, 2) for each in squares]

    def in_a_row(self, batch: Tensor, lengths: list[int]) -> Tensor:
        """From the tower's own form to [patches, ...], with no padding."""
        return torch.cat([each[:length] for each, length in zip(batch, lengths, strict=True)])

    def batched(self, row: Tensor, lengths: list[int], padding: float = 0, length: int = 0) -> Tensor:
        """The way back, padded to `length` or to the longest image."""
        batch = row.new_full((len(lengths), length or max(lengths), *row.shape[1:]), padding)
        for number, image in enumerate(row.split(lengths)):
            batch[number, : len(image)] = image
        return batch

    def _pixels(self, images: list[Tensor], grids: list[Sides]) -> tuple[Tensor, list[int]]:
        """The inverse of `images`, and each one's number of patches."""
        patches = [
            image.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).permute(1, 3, 2, 4, 0).flatten(2).flatten(0, 1)
            for image, (rows, columns) in zip(images, grids, strict=True)
        ]
        lengths = list(map(len, patches))
        return self.batched(torch.cat(patches), lengths), lengths


class Siglip2(Layout):
    def grids(self, inputs: dict[str, Any], patch: int) -> list[Sides]:
        return [(rows, columns) for rows, columns in inputs["spatial_shapes"].tolist()]

    def embed(self, tower: Any, images: list[Tensor], places: Tensor, grids: list[Sides]) -> Tensor:
        pixels, lengths = self._pixels(images, grids)
        return self.in_a_row(tower.embeddings(pixels, torch.tensor(grids, device=pixels.device)), lengths)


class Gemma4(Layout):
    """Its positions give the column first, and are -1 for padding."""

    def grids(self, inputs: dict[str, Any], patch: int) -> list[Sides]:
        return [(row + 1, column + 1) for column, row in inputs["pixel_position_ids"].amax(dim=1).tolist()]

    def embed(self, tower: Any, images: list[Tensor], places: Tensor, grids: list[Sides]) -> Tensor:
        pixels, lengths = self._pixels(images, grids)
        positions = self.batched(places.flip(1), lengths, -1).to(pixels.device)
        return self.in_a_row(tower.patch_embedder(pixels, positions, positions[..., 0] < 0), lengths)

    def keywords(self, tower: Any, hidden: Tensor, places: Tensor, lengths: list[int]) -> dict[str, Any]:
        return {"attention_mask": None, "pixel_position_ids": self.batched(places.flip(1), lengths, -1)}


class Pixtral(Layout):
    """Pixels are padded pictures, and states are [1, patches, width] with the images in a row."""

    blocks = "transformer"

    def grids(self, inputs: dict[str, Any], patch: int) -> list[Sides]:
        pixels, sizes = inputs["pixel_values"], inputs.get("image_sizes")
        sizes = [pixels.shape[2:]] * len(pixels) if sizes is None else torch.as_tensor(sizes).tolist()
        return [(height // patch, width // patch) for height, width in sizes]

    def embed(self, tower: Any, images: list[Tensor], places: Tensor, grids: list[Sides]) -> Tensor:
        patches = [tower.patch_conv(image[None].to(tower.dtype))[0].flatten(1).T for image in images]
        embedded: Tensor = tower.ln_pre(torch.cat(patches))
        return embedded

    def keywords(self, tower: Any, hidden: Tensor, places: Tensor, lengths: list[int]) -> dict[str, Any]:
        keywords = {"attention_mask": None, "position_embeddings": tower.rotary_emb(hidden, places)}
        if is_flash_attention_requested(tower.config):
            edges = torch.tensor([*accumulate(lengths, initial=0)], dtype=torch.int32, device=hidden.device)
            keywords |= {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges}
            keywords |= {"max_length_q": max(lengths), "max_length_k": max(lengths)}
        elif len(lengths) > 1:
            image = torch.repeat_interleave(torch.tensor(lengths, device="cpu")).to(hidden.device)
            keywords["attention_mask"] = hidden.new_zeros(()).where(image[:, None] == image, -torch.inf)[None, None]
        return keywords

    def images(self, pixels: Tensor, grids: list[Sides], patch: int) -> list[Tensor]:
        return [each[:, : rows * patch, : columns * patch] for each, (rows, columns) in zip(pixels, grids, strict=True)]

    def in_a_row(self, batch: Tensor, lengths: list[int]) -> Tensor:
        return batch[0]

    def batched(self, row: Tensor, lengths: list[int], padding: float = 0, length: int = 0) -> Tensor:
        return row[None]


LAYOUTS = {"siglip2": Siglip2(), "gemma4": Gemma4(), "pixtral": Pixtral()}
