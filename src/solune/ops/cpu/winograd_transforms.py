"""The small matrices of Winograd's convolution, and Numba code that multiplies vectors by them.

Along one axis, a tile of outputs is OUTPUT · ((WEIGHT · taps) * (INPUT · inputs)): both polynomials are evaluated
at a few points, multiplied there and interpolated. Four outputs take 6 products in place of 12 for 3 taps, and 8 in
place of 20 for 5 taps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from solune.ops.cpu.simd import FLAGS, LANES, LLVM_VECTOR, emit_address, emit_load

# By number of taps; infinity is the last point. Reciprocal pairs keep the rounding error near that of a plain sum.
POINTS = {1: [], 3: [0, 2 / 3, -2 / 3, 1.5, -1.5], 5: [0, 1, -1, 0.5, -0.5, 2, -2]}
TILE_SIZE = 4  # outputs along an axis that has more than one tap
ZERO_TOLERANCE = 1e-9  # An entry of an inverted matrix that is below this is really 0.
SOURCE, TARGET = 1, 4  # among a transform's arguments, each followed by its start and its stride

# A filter's offsets along one axis, like (-1, 0, 1). Numba compiles for each length, which it knows as a constant.
Taps = tuple[int, ...]


def _make_evaluation_matrix(taps: int, terms: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial with `terms` coefficients at the points for `taps`."""
    finite = np.vander(POINTS[taps], terms, increasing=True)
    at_infinity = np.eye(terms)[-1]
    return np.vstack([finite, at_infinity])


def make_weight_matrix(taps: int) -> np.ndarray:
    """Return the matrix that transforms a filter of `taps` coefficients."""
    return _make_evaluation_matrix(taps, taps)


def _make_input_matrix(taps: int) -> np.ndarray:
    points = len(POINTS[taps]) + 1
    return np.linalg.inv(_make_evaluation_matrix(taps, points)).T


def _make_output_gradient_matrix(taps: int) -> np.ndarray:
    return _make_evaluation_matrix(taps, TILE_SIZE if taps > 1 else 1)


def _make_output_matrix(taps: int) -> np.ndarray:
    return _make_output_gradient_matrix(taps).T


def _make_butterfly_matrix(points: int) -> np.ndarray:
    """Return the matrix that takes the sum and the difference of the values at each pair of points ±x."""
    matrix = np.eye(points)
    for plus in range(1, points - 1, 2):
        matrix[plus : plus + 2, plus : plus + 2] = [[1, 1], [1, -1]]
    return matrix


def _factor_evaluation(matrix: np.ndarray) -> list[np.ndarray]:
    """Factor `matrix` into two with fewer products: the points ±x share their sums of even and of odd powers."""
    butterflies = _make_butterfly_matrix(len(matrix))
    return [np.linalg.inv(butterflies) @ matrix, butterflies]


def _factor_interpolation(matrix: np.ndarray) -> list[np.ndarray]:
    """Factor `matrix`, which has a column for each point, like `_factor_evaluation`."""
    return [step.T for step in reversed(_factor_evaluation(matrix.T))]


def _emit_product(builder: Any, row: np.ndarray, vectors: list[Any]) -> Any:
    result = LLVM_VECTOR(None)
    for factor, vector in zip(row.astype(np.float32).tolist(), vectors, strict=True):
        if abs(factor) > ZERO_TOLERANCE:
            product = builder.fmul(vector, LLVM_VECTOR([factor] * LANES), flags=FLAGS)
            result = builder.fadd(result, product, flags=FLAGS)
    return result


def _make_transform(make_matrix: Callable[[int], np.ndarray], split: Callable[[np.ndarray], list[np.ndarray]]) -> Any:
    def transform(
        _: Any, taps: Any, source: Any, offset: Any, step: Any, target: Any, out_offset: Any, stride: Any
    ) -> Any:
        """Multiply the vectors of `source` at offset + i·step by the matrix for `taps`.

        The results go to `target` at out_offset + j·stride.
        """
        matrix = make_matrix(len(taps))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def locate_element(argument: int, index: int) -> tuple[Any, ...]:
                array, start, distance = values[argument : argument + 3]
                offset = builder.add(start, builder.mul(distance, distance.type(index)))
                return context, builder, signature.args[argument], array, offset

            vectors = [emit_load(*locate_element(SOURCE, index)) for index in range(matrix.shape[1])]
            for factor in split(matrix):
                vectors = [_emit_product(builder, row, vectors) for row in factor]
            for index, result in enumerate(vectors):
                builder.store(result, emit_address(*locate_element(TARGET, index)), align=4)

        return types.void(taps, source, types.intp, types.intp, target, types.intp, types.intp), emit

    return intrinsic(transform)


transform_input = _make_transform(_make_input_matrix, _factor_evaluation)
transform_output = _make_transform(_make_output_matrix, _factor_interpolation)
transform_output_gradient = _make_transform(_make_output_gradient_matrix, _factor_evaluation)
