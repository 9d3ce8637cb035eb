"""llama.cpp's flags for image size. It has no seam for AIM itself."""

from aim_tune.export.area import INSTEAD, held_out, most_pixels, native_scheme
from aim_tune.export.target import LOOPBACK, ExportJob, Package
from analytic.errors import InputError


def pack(job: ExportJob) -> Package:
    scheme = native_scheme(job)
    if held_out(job, "video"):
        raise InputError(f"The run was measured on videos, and only image sizes are exported to llama.cpp. {INSTEAD}")
    most = most_pixels(job, held_out(job, "image"), scheme.token_pixels, scheme.image_pixels)
    least_tokens, most_tokens = (max(1, pixels // scheme.token_pixels**2) for pixels in (scheme.image_pixels[0], most))
    return Package(
        serve=[
            "llama-server",
            "--image-min-tokens",
            str(least_tokens),
            "--image-max-tokens",
            str(most_tokens),
            *LOOPBACK,
        ],
        notes=[f"Add --model and --mmproj: GGUF files of {job.manifest.model}, whose accuracy was not measured."],
        banner=str(job.manifest),
    )
