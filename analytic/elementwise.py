"""The operations between the matrix products: how many kernels each is, and the bytes that it moves per element.

The unfused figures add up the reads and writes of each line of transformers' code, at 2 bytes for a 16-bit value and
4 for a float32 one.
"""

from typing import NamedTuple

from analytic.deployment import Deployment
from analytic.kernels import Amount, Work, passes


class Operation(NamedTuple):
    unfused_calls: int
    unfused_bytes: int
    fused_calls: int
    fused_bytes: int
    exps: int = 0


RMS_NORM = Operation(8, 36, 1, 4)  # to float32, square, mean, add, rsqrt, scale, to 16 bits, weight
LAYER_NORM = Operation(1, 4, 1, 4)
RESIDUAL = Operation(1, 6, 0, 4)  # fused into the next norm
ROTARY = Operation(10, 20, 1, 4)  # for q and for k: cos, negate, join, sin, add
FLOAT32_ROTARY = Operation(16, 52, 1, 4)
CACHE_WRITE = Operation(2, 4, 1, 4)
GATED_ACTIVATION = Operation(2, 10, 1, 6, exps=1)
ACTIVATION = Operation(1, 4, 1, 4, exps=1)
ROUTING = Operation(20, 28, 4, 8)  # softmax, top-k, sort, gather, weight, unsort and sum, per routed element
COPY = Operation(1, 4, 1, 4)


def elementwise(deployment: Deployment, operation: Operation, elements: Amount) -> Work:
    calls, moved = operation[:2] if deployment.eager else operation[2:4]
    return passes(deployment.device, 1.0 * moved * elements, calls, operation.exps * elements)
