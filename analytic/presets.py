"""The AIM paper's two models, with the workloads of its cost tables (arXiv 2412.03248)."""

from dataclasses import dataclass, replace

from analytic.geometry import Visual, request_for
from analytic.request import Request
from analytic.shapes import Decoder, ModelShape, Tower
from analytic.tiling import AnyRes, WholeImage


@dataclass(frozen=True)
class Preset:
    hub_id: str
    shape: ModelShape
    paper_frames: int
    paper_text_tokens: int

    @property
    def request(self) -> Request:
        return self.request_with()

    def request_with(self, frames: int | None = None, text_tokens: int | None = None) -> Request:
        """The paper's workload at another length. As in the paper, the text count includes any separators."""
        text_tokens = text_tokens or self.paper_text_tokens
        request = request_for(self.shape, [self.video(frames or self.paper_frames)], text_tokens, None)
        return replace(request, text_tokens=text_tokens)

    def video(self, frames: int) -> Visual:
        """Both models scale every frame to one size, so any size gives the same tokens."""
        return Visual(384, 384, frames)


DEFAULT_PRESET = "llava-ov-7b"
PRESETS = {
    "llava-ov-7b": Preset(
        hub_id="llava-hf/llava-onevision-qwen2-7b-ov-hf",
        shape=ModelShape(
            "llava_onevision",
            Decoder(28, hidden=3584, mlp=18944, heads=28, kv_heads=4, head_dim=128, vocab=152064, context_tokens=32768),
            Tower(
                26,
                hidden=1152,
                mlp=4304,
                heads=16,
                patch_values=3 * 14**2,
                projector=((1152, 3584), (3584, 3584)),
                transposed=True,
            ),
            AnyRes(
                pinpoints=tuple((384 * rows, 384 * cols) for rows in range(1, 7) for cols in range(1, 7)),
                tile_pixels=384,
                side=27,
                patches=729,
                max_patches=9,
                video_tokens=196,
                onevision=True,
            ),
        ),
        paper_frames=32,
        paper_text_tokens=100,
    ),
    "llava-1.5-7b": Preset(
        hub_id="llava-hf/llava-1.5-7b-hf",
        shape=ModelShape(
            "llava",
            Decoder(32, hidden=4096, mlp=11008, heads=32, kv_heads=32, head_dim=128, vocab=32000, context_tokens=4096),
            Tower(24, hidden=1024, mlp=4096, heads=16, patch_values=3 * 14**2, projector=((1024, 4096), (4096, 4096))),
            WholeImage(patches=577, tokens=576),
        ),
        paper_frames=1,
        paper_text_tokens=40,
    ),
}
