"""Winograd convolution: 3×3 with a quarter of the multiplications, 1×5 and 5×1 with two fifths.

Maps are B×H×W×C, with C a multiple of the vector length. A thread passes a block of tiles through the input
transform, one matrix product for each evaluation point and the output transform while they are in its cache.
Transformed weights are points × (outputs / LANES) × inputs × LANES. Transformed tiles lie in scratch memory as
points × tiles × channels, each point's in a plane of its own.
"""

from typing import Any

from solune.ops.cpu.compilation import inline_function
from solune.ops.cpu.launch import Array, Output, Scratch, Zeros, kernel
from solune.ops.cpu.matmul import BLOCK_ROWS, get_block_width, multiply_block
from solune.ops.cpu.simd import LANES, load, maximum, prefetch, splat, store
from solune.ops.cpu.winograd_transforms import (
    TILE_SIZE,
    Taps,
    transform_input,
    transform_output,
    transform_output_gradient,
)

# A patch is scratch memory for one tile's vectors between the transforms of its two axes, plus one temporary row.
MAX_POINTS = 8
PATCH_ROW = MAX_POINTS * LANES
TEMPORARY_ROW = MAX_POINTS * PATCH_ROW
PATCH_SIZE = TEMPORARY_ROW + PATCH_ROW


@inline_function
def _get_tile_size(taps: Taps) -> int:
    return TILE_SIZE if len(taps) > 1 else 1


@inline_function
def _locate_tile(index: int, height: int, width: int, taps_y: Taps, taps_x: Taps) -> tuple[int, int, int]:
    """Return the sample, top and left of a tile's outputs. Tiles are numbered row by row through the batch."""
    rows = -(-height // _get_tile_size(taps_y))
    columns = -(-width // _get_tile_size(taps_x))
    flat_row, column = divmod(index, columns)
    sample, row = divmod(flat_row, rows)
    return sample, row * _get_tile_size(taps_y), column * _get_tile_size(taps_x)


@inline_function
def _transform_tiles(
    image: Array, transform: Any, with_halo: bool, taps_y: Taps, taps_x: Taps, first_tile: int, count: int,
    transformed: Array, plane_size: int, patch: Array,
) -> None:  # fmt: skip
    """Transform `count` tiles of `image` into `transformed`. With `with_halo`, tiles include the filter's radius."""
    batch, height, width, channels = image.shape
    halo_y, halo_x = with_halo * (len(taps_y) // 2), with_halo * (len(taps_x) // 2)
    rows, columns = _get_tile_size(taps_y) + 2 * halo_y, _get_tile_size(taps_x) + 2 * halo_x
    points_x = _get_tile_size(taps_x) + len(taps_x) - 1
    for index in range(count):
        sample, top, left = _locate_tile(first_tile + index, height, width, taps_y, taps_x)
        top, left = top - halo_y, left - halo_x
        for channel in range(0, channels, LANES):
            for y in range(rows):
                offset = ((sample * height + top + y) * width + left) * channels + channel
                row_inside = (sample < batch) & (top + y >= 0) & (top + y < height)
                if row_inside & (left >= 0) & (left + columns <= width):
                    transform(taps_x, image, offset, channels, patch, y * PATCH_ROW, LANES)
                    continue
                for x in range(columns):
                    inside = row_inside & (left + x >= 0) & (left + x < width)
                    store(patch, TEMPORARY_ROW + x * LANES, load(image, offset + x * channels) if inside else splat(0))
                transform(taps_x, patch, TEMPORARY_ROW, LANES, patch, y * PATCH_ROW, LANES)
            for x in range(points_x):
                out_offset = x * plane_size + index * channels + channel
                transform(taps_y, patch, x * LANES, PATCH_ROW, transformed, out_offset, points_x * plane_size)


@inline_function
def _inverse_transform_tiles(
    products: Array, plane_size: int, taps_y: Taps, taps_x: Taps, first_tile: int, count: int, bias: Array,
    addend: Array, relu: bool, out: Array, patch: Array,
) -> None:  # fmt: skip
    """Transform `count` tiles of `products` back into `out`, with the bias, the addend (if not empty) and ReLU."""
    _, height, width, channels = out.shape
    points_x = _get_tile_size(taps_x) + len(taps_x) - 1
    for index in range(count):
        sample, top, left = _locate_tile(first_tile + index, height, width, taps_y, taps_x)
        for channel in range(0, channels, LANES):
            for x in range(points_x):
                offset = x * plane_size + index * channels + channel
                transform_output(taps_y, products, offset, points_x * plane_size, patch, x * LANES, PATCH_ROW)
            for y in range(min(_get_tile_size(taps_y), height - top)):
                transform_output(taps_x, patch, y * PATCH_ROW, LANES, patch, TEMPORARY_ROW, LANES)
                for x in range(min(_get_tile_size(taps_x), width - left)):
                    out_offset = ((sample * height + top + y) * width + left + x) * channels + channel
                    value = load(patch, TEMPORARY_ROW + x * LANES) + load(bias, channel)
                    if addend.size:
                        value += load(addend, out_offset)
                    store(out, out_offset, maximum(value, splat(0)) if relu else value)


@kernel
def convolve(
    begin: int, end: int, image: Array, weights: Array, taps_y: Taps, taps_x: Taps, bias: Array, addend: Array,
    relu: bool, out: Output, block_size: int, transformed: Scratch, products: Scratch, patch: Scratch,
) -> None:  # fmt: skip
    """Fill `out` with the convolution of `image`. A job is a tile; `block_size` is a multiple of `BLOCK_ROWS`."""
    _, height, width, inputs = image.shape
    outputs, points = out.shape[3], len(weights)
    points_x = _get_tile_size(taps_x) + len(taps_x) - 1
    input_plane, output_plane = transformed.size // points, products.size // points

    # Memory is idle during the products, so each prefetches part of what the transforms need next: for each row of
    # points, one row of this block's outputs and one row of the next block's inputs.
    prefetch_count = points_x * (block_size // BLOCK_ROWS) * -(-outputs // (get_block_width() * LANES))
    input_prefetch_size = block_size * _get_tile_size(taps_x) * inputs // prefetch_count
    weight_prefetch_size = get_block_width() * LANES * inputs // (block_size // BLOCK_ROWS)
    output_prefetch_size = block_size * _get_tile_size(taps_x) * outputs // prefetch_count

    for first_tile in range(begin, end, block_size):
        count = min(block_size, end - first_tile)
        padded_count = count + -count % BLOCK_ROWS  # Uninitialized values could be denormal, which is slow.
        _transform_tiles(
            image, transform_input, True, taps_y, taps_x, first_tile, padded_count, transformed, input_plane, patch
        )
        sample, top, left = _locate_tile(first_tile, height, width, taps_y, taps_x)
        block_offset = (sample * height + top) * width + left
        sample, top, left = _locate_tile(first_tile + count, height, width, taps_y, taps_x)
        next_block_offset = (sample * height + top - len(taps_y) // 2) * width + left + len(taps_x) // 2
        for row in range(points // points_x):
            next_input, next_output = (next_block_offset + row * width) * inputs, (block_offset + row * width) * outputs
            for point in range(row * points_x, (row + 1) * points_x):
                for channel in range(0, outputs, get_block_width() * LANES):
                    vectors = min(get_block_width(), (outputs - channel) // LANES)
                    weight_layout = ((point * outputs + channel) * inputs, LANES, inputs * LANES)
                    for tile in range(0, count, BLOCK_ROWS):
                        prefetch(image, next_input, input_prefetch_size)
                        prefetch(
                            weights,
                            weight_layout[0] + vectors * LANES * inputs + tile // BLOCK_ROWS * weight_prefetch_size,
                            weight_prefetch_size,
                        )
                        if row < _get_tile_size(taps_y):
                            prefetch(out, next_output, output_prefetch_size)
                            prefetch(addend, next_output, output_prefetch_size if addend.size else 0)
                        next_input, next_output = next_input + input_prefetch_size, next_output + output_prefetch_size
                        source = (point * input_plane + tile * inputs, inputs, 1)
                        target = (point * output_plane + tile * outputs + channel, outputs, LANES)
                        multiply_block(
                            transformed, source, weights, weight_layout, products, target, inputs, vectors, False
                        )
        _inverse_transform_tiles(
            products, output_plane, taps_y, taps_x, first_tile, count, bias, addend, relu, out, patch
        )


@kernel
def compute_weight_gradient(
    begin: int, end: int, image: Array, gradient: Array, taps_y: Taps, taps_x: Taps, tile_count: int, parts: Output,
    block_size: int, transformed: Zeros, transformed_gradient: Scratch, patch: Scratch,
) -> None:  # fmt: skip
    """Fill `parts`, whose sum is the transformed weights' gradient. A job is a part.

    The input channels of `parts` are rounded up to a multiple of `BLOCK_ROWS`.
    """
    inputs, outputs = image.shape[3], gradient.shape[3]
    part_count, points, _, rows, _ = parts.shape
    input_plane, gradient_plane = transformed.size // points, transformed_gradient.size // points
    for part in range(begin, end):
        start, stop = tile_count * part // part_count, tile_count * (part + 1) // part_count
        for first_tile in range(start, stop, block_size):
            count = min(block_size, stop - first_tile)
            _transform_tiles(
                image, transform_input, True, taps_y, taps_x, first_tile, count, transformed, input_plane, patch
            )
            _transform_tiles(
                gradient,
                transform_output_gradient,
                False,
                taps_y,
                taps_x,
                first_tile,
                count,
                transformed_gradient,
                gradient_plane,
                patch,
            )
            for point in range(points):
                for channel in range(0, outputs, get_block_width() * LANES):
                    vectors = min(get_block_width(), (outputs - channel) // LANES)
                    right = (point * gradient_plane + channel, outputs, LANES)
                    for row in range(0, inputs, BLOCK_ROWS):
                        left = (point * input_plane + row, 1, inputs)
                        target = ((point * outputs + channel) * rows + row * LANES, LANES, rows * LANES)
                        multiply_block(
                            transformed,
                            left,
                            transformed_gradient,
                            right,
                            parts[part],
                            target,
                            count,
                            vectors,
                            first_tile > start,
                        )
