"""Which tokens of a high-resolution LLaVA image merge together. The runtime and the geometry must both use this."""

import numpy as np
from numpy.typing import NDArray


def grid_tiles(rows: int, columns: int, side: int) -> NDArray[np.int64]:
    """The tile number of each cell of a final, unpadded `rows` × `columns` grid, for tiles of `side` × `side` tokens.

    The grid is centred on the fewest tiles that cover it, as the processor centres the image on its tiles. The rule
    needs no image size because `generate()` has dropped that by the time the LLM runs.
    """

    def bands(cells: int) -> NDArray[np.int64]:
        return (np.arange(cells) + -cells % side // 2) // side

    return bands(rows)[:, None] * -(-columns // side) + bands(columns)
