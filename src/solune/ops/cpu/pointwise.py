"""A 1×1 convolution for inference, fused with a residual addition and ReLU."""

from torch import Tensor

from solune.ops.cpu.launch import Array, Output, Scratch, kernel, to_nchw, to_nhwc
from solune.ops.cpu.matmul import BLOCK_ROWS, get_block_width, multiply_block
from solune.ops.cpu.memory import allocate_output
from solune.ops.cpu.simd import LANES, load, maximum, pad_to_lanes, prefetch, splat, store


@kernel
def _convolve(
    begin: int, end: int, image: Array, weights: Array, bias: Array, addend: Array, relu: bool, out: Output,
    sums: Scratch,
) -> None:  # fmt: skip
    """A job is a row of `out`, at least `BLOCK_ROWS` pixels wide. `image` is rows × block rows × width × channels."""
    _, block_rows, width, channels = image.shape
    outputs, inputs = len(bias), block_rows * channels
    padded = len(weights) * LANES  # outputs in `sums`
    prefetch_size = BLOCK_ROWS * channels * LANES // padded  # input floats per output vector
    for flat_row in range(begin, end):
        for start in range(0, width, BLOCK_ROWS):
            column = min(start, width - BLOCK_ROWS)  # The last pixels overlap those before.
            first = (flat_row * width + column) * outputs
            for channel in range(0, padded, get_block_width() * LANES):
                vectors = min(get_block_width(), (padded - channel) // LANES)
                prefetch_offset = first + BLOCK_ROWS * (outputs + channel)
                prefetch(out, prefetch_offset, BLOCK_ROWS * vectors * LANES)
                prefetch(addend, prefetch_offset, BLOCK_ROWS * vectors * LANES if addend.size else 0)
                for row in range(block_rows):
                    offset = ((flat_row * block_rows + row) * width + column) * channels
                    prefetch(
                        image,
                        offset + 2 * BLOCK_ROWS * channels + channel // LANES * prefetch_size,
                        vectors * prefetch_size,
                    )
                    left = (offset, channels, 1)
                    right = (channel * inputs + row * channels * LANES, LANES, inputs * LANES)
                    multiply_block(
                        image, left, weights, right, sums, (channel, padded, LANES), channels, vectors, row > 0
                    )
            for pixel in range(BLOCK_ROWS):
                for vector in range(0, outputs, LANES):
                    channel = min(vector, outputs - LANES)  # The last vector overlaps the one before.
                    out_offset = first + pixel * outputs + channel
                    value = load(sums, pixel * padded + channel) + load(bias, channel)
                    if addend.size:
                        value += load(addend, out_offset)
                    store(out, out_offset, maximum(value, splat(0)) if relu else value)


def pack_weight(weight: Tensor) -> Tensor:
    """Return the 1×1 `weight` in the kernel's layout: (outputs / LANES) × inputs × LANES."""
    by_input = pad_to_lanes(weight.flatten(1).T)
    return by_input.unflatten(1, (-1, LANES)).transpose(0, 1).contiguous()


def convolve(image: Tensor, packed: Tensor, bias: Tensor, addend: Tensor | None, relu: bool, block_size: int) -> Tensor:
    """Convolve `image` with the result `packed` of `pack_weight`, which has at least `LANES` outputs.

    `bias`, `addend`, `relu` and `block_size` are as in `solune.ops.convolution.PackedConvolution`.
    """
    batch, channels, height, width = image.shape
    height, width = height // block_size, width // block_size
    lines = to_nhwc(image).view(batch * height, block_size, width, block_size * channels)
    addend = image.new_empty(0, 0, 0, 0) if addend is None else to_nhwc(addend)
    out = allocate_output(image, batch, height, width, len(bias))
    _convolve(batch * height, lines, packed, bias.contiguous(), addend, relu, out, BLOCK_ROWS * len(packed) * LANES)
    return to_nchw(out)
