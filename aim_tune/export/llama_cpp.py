"""llama.cpp's flags for image size. It has no seam for AIM itself."""

from aim_tune.export.area import INSTEAD, held_out, most_pixels, native_scheme
from aim_tune.export.target import LOOPBACK, Order, Package
from analytic.errors import InputError


def pack(order: Order) -> Package:
    scheme = native_scheme(order)
    if held_out(order, "video"):
        raise InputError(f"The run was measured on videos, and only image sizes are exported to llama.cpp. {INSTEAD}")
    most = most_pixels(order, held_out(order, "image"), scheme.token_pixels, scheme.image_pixels)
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
        notes=[f"Add --model and --mmproj: GGUF files of {order.manifest.model}, whose accuracy was not measured."],
        banner=str(order.manifest),
    )
