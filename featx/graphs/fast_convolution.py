"""Two ways to convolve with fewer multiplications, each made of plain matrix products.

Both transform the map and the kernel to points, at each of which the convolution is one product of
(images, channels) and (channels, filters), and transform the result back. Maps are laid out as
(height, width, batch, channels), so that a transform is a product from the left.

Winograd's needs the fewest products, but magnifies rounding, so it suits float32 alone. Fourier's
is orthogonal, and survives bfloat16. See Lavin and Gray, "Fast algorithms for convolutional neural
networks", 2016.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from featx.graphs.editor import Editor, Value

Matrix = NDArray[Any]

# With infinity. Pairs near 1 keep the transforms well conditioned.
_WINOGRAD_POINTS = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2, -3 / 4, 3 / 4, 4 / 3])
# A complex product takes three real ones: of the projections on three directions.
_DIRECTIONS = np.exp(2j * np.pi * np.arange(3) / 3)


@dataclass(frozen=True)
class Geometry:
    """A convolution at stride 1 with a square kernel."""

    height: int
    width: int
    kernel: int
    padding: int

    def output(self, size: int) -> int:
        return size + 2 * self.padding - self.kernel + 1


@dataclass(frozen=True)
class Winograd:
    geometry: Geometry
    tile: int
    """The side of the square of outputs that is worked out at once."""
    dtype: ClassVar = ir.DataType.FLOAT

    @classmethod
    def candidates(cls, geometry: Geometry) -> list["Winograd"]:
        largest = min(7, len(_WINOGRAD_POINTS) + 2 - geometry.kernel)
        return [cls(geometry, tile) for tile in range(2, largest + 1)]

    @property
    def points(self) -> int:
        return self._span**2

    @property
    def tiles(self) -> int:
        return self._tiles_along(self.geometry.height) * self._tiles_along(self.geometry.width)

    @property
    def transform_cost(self) -> int:
        """For each transformed value, in operations of a large product that take as long."""
        return 200 + 2 * max(self.geometry.height, self.geometry.width)

    def kernel_transform(self) -> Matrix:
        along = self._vandermonde(self.geometry.kernel)
        return np.kron(along, along)

    def to_points(self, node: Editor, maps: Value) -> Value:
        height, width, span = self.geometry.height, self.geometry.width, self._span
        down, across = self._input_transform(height), self._input_transform(width)
        maps = _from_left(node, across, _from_left(node, down, maps), len(down))
        # Every tile then meets a point's weights in one product.
        by_point = node("Reshape", maps, [span, self._tiles_along(height), span, -1])
        return node("Transpose", by_point, perm=[0, 2, 1, 3])

    def from_points(self, node: Editor, products: Value) -> Value:
        height, width, tile = self.geometry.height, self.geometry.width, self.tile
        back = self._vandermonde(tile).T
        pixels = _from_left(node, back, _from_left(node, back, products, self._span))
        order = np.arange(tile**2 * self.tiles).reshape(tile, tile, -1, self._tiles_along(width))
        places = order.transpose(2, 0, 3, 1).reshape(tile * self._tiles_along(height), -1)
        wanted = places[: self.geometry.output(height), : self.geometry.output(width)]
        return node("Gather", node("Reshape", pixels, [places.size, -1]), wanted)

    @property
    def _span(self) -> int:
        return self.tile + self.geometry.kernel - 1

    def _tiles_along(self, size: int) -> int:
        return math.ceil(self.geometry.output(size) / self.tile)

    def _vandermonde(self, terms: int) -> Matrix:
        finite = np.vander(_WINOGRAD_POINTS[: self._span - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    def _input_transform(self, size: int) -> Matrix:
        """It also pads, and cuts overlapping tiles. Its rows go by point, then by tile."""
        span, tiles, padding = self._span, self._tiles_along(size), self.geometry.padding
        matrix = np.zeros((span, tiles, tiles * self.tile + self.geometry.kernel - 1))
        for tile, start in enumerate(range(0, tiles * self.tile, self.tile)):
            matrix[:, tile, start : start + span] = np.linalg.inv(self._vandermonde(span)).T
        return matrix[..., padding : padding + size].reshape(-1, size)


@dataclass(frozen=True)
class Fourier:
    """The whole map is one tile. As it is real, half of the vertical frequencies are enough."""

    geometry: Geometry
    dtype: ClassVar = ir.DataType.BFLOAT16
    tiles: ClassVar = 1

    @classmethod
    def candidates(cls, geometry: Geometry) -> list["Fourier"]:
        return [cls(geometry)]

    @property
    def points(self) -> int:
        return self._vertical_frequencies * self._periods[1] * len(_DIRECTIONS)

    @property
    def transform_cost(self) -> int:
        return 20 * max(self._periods)

    def kernel_transform(self) -> Matrix:
        taps = self.geometry.padding - np.arange(self.geometry.kernel)
        down, across = self._down(taps), self._across(taps)
        return np.kron(down, across).real

    def to_points(self, node: Editor, maps: Value) -> Value:
        height, width = self.geometry.height, self.geometry.width
        down, across = self._down(np.arange(height)), self._across(np.arange(width))
        # Between the two steps, each frequency has a row of real parts and one of imaginary parts.
        down = np.hstack([down.real, down.imag]).reshape(-1, height)
        across = np.hstack([across.real, -across.imag])
        maps = _from_left(node, self._rounded(down), maps)
        return _from_left(node, self._rounded(across), maps, self._vertical_frequencies)

    def from_points(self, node: Editor, products: Value) -> Value:
        rows, columns = map(self.geometry.output, (self.geometry.height, self.geometry.width))
        frequencies = np.arange(self._vertical_frequencies)
        directions = np.tile(_DIRECTIONS, self._periods[1])[:, None]
        across = (self._across(np.arange(columns)).conj() * directions**2).T
        mirrored = 2 * frequencies % self._periods[0] != 0  # these stand for their conjugates too
        down = self._down(np.arange(rows)).T * (1 + mirrored) * 4 / 3 / math.prod(self._periods)
        across = np.vstack([across.real, across.imag])
        down = np.dstack([down.real, down.imag]).reshape(rows, -1)
        products = _from_left(node, self._rounded(across), products, len(frequencies))
        return _from_left(node, self._rounded(down), products)

    @property
    def _periods(self) -> tuple[int, int]:
        """The map wraps round, so one margin of zeros pads both of its ends."""
        padding = self.geometry.padding
        return self.geometry.height + padding, self.geometry.width + padding

    @property
    def _vertical_frequencies(self) -> int:
        return self._periods[0] // 2 + 1

    def _down(self, positions: Matrix) -> Matrix:
        return _waves(self._periods[0], positions)[: self._vertical_frequencies]

    def _across(self, positions: Matrix) -> Matrix:
        """Its rows go by frequency, then by direction."""
        return np.kron(_waves(self._periods[1], positions), _DIRECTIONS[:, None])

    def _rounded(self, matrix: Matrix) -> Matrix:
        return matrix.astype(self.dtype.numpy())


def _waves(period: int, positions: Matrix) -> Matrix:
    return np.exp(-2j * np.pi * np.outer(np.arange(period), positions) / period)


def _from_left(node: Editor, matrix: Matrix, values: Value, blocks: int = 1) -> Value:
    """Multiply the first axis of each of the equal blocks that the values consist of."""
    shape = [blocks] * (blocks > 1) + [matrix.shape[1], -1]
    return node("MatMul", matrix, node("Reshape", values, shape))
