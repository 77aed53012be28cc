"""The Winograd layer alone against PyTorch's own convolution (oneDNN): `python -m benchmarks.winograd`.

Each layer has the shape that its network gives it at 436×1024, with its bias, a sum and ReLU. The two alternate on one
thread, and the median of their CPU times counts. The kernel is used where it is at least 1.15 times as fast.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from solune.hardware import DTYPES, choose_precision, set_autocast
from solune.ops.convolution import PackedConvolution
from solune.ops.cpu.convolution import WinogradConvolution, WinogradWeights
from solune.ops.dispatch import plain_definitions

CPU = torch.device("cpu")


class Layer(NamedTuple):
    name: str
    input_channels: int
    output_channels: int
    kernel_size: tuple[int, int]
    size: tuple[int, int]


LAYERS = (
    Layer("lite, stem", 16, 32, (3, 3), (218, 512)),
    Layer("lite, block", 64, 64, (3, 3), (109, 256)),
    Layer("lite, block at 1/16", 64, 64, (3, 3), (28, 64)),
    Layer("pro, block", 96, 96, (3, 3), (109, 256)),
    Layer("Sun-RAFT, motion", 256, 192, (3, 3), (55, 128)),
    Layer("Sun-RAFT, gate", 256, 128, (1, 5), (55, 128)),
)


def measure_median_times(rounds: int, *runs: Callable[[], Tensor]) -> list[float]:
    """Return each run's median CPU time in seconds, after a round that compiles."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(1 + rounds):
        for run, samples in zip(runs, times, strict=True):
            start = time.process_time()
            run()
            samples.append(time.process_time() - start)
    return [statistics.median(samples[1:]) for samples in times]


@torch.inference_mode()
def time_layer(layer: Layer, precision: str, rounds: int) -> list[float]:
    """Return the seconds of oneDNN and of Winograd, which runs even where a network would not choose it."""
    dtype = DTYPES[precision]
    weight = torch.randn(layer.output_channels, layer.input_channels, *layer.kernel_size).contiguous(
        memory_format=torch.channels_last
    )
    bias = torch.randn(layer.output_channels)
    image, add = (
        torch.randn(1, channels, *layer.size).to(dtype, memory_format=torch.channels_last)
        for channels in (layer.input_channels, layer.output_channels)
    )
    direct = partial(PackedConvolution(weight.to(dtype), bias.to(dtype)), image, add=add, relu=True)
    winograd = partial(WinogradConvolution.apply, image, weight, bias, add, True, WinogradWeights(weight))
    with set_autocast(CPU, precision), plain_definitions():
        return measure_median_times(rounds, direct, winograd)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    precisions = ["fp32"]
    if choose_precision("auto", CPU) == "bf16":
        precisions.append("bf16")
    else:
        print("This processor has no bf16 instructions, so bf16 is left out.\n")
    print("| layer | precision | oneDNN, ms | Winograd, ms | speedup |\n|---|---|---|---|---|")
    for precision in precisions:
        for layer in LAYERS:
            direct, winograd = time_layer(layer, precision, rounds)
            print(
                f"| {layer.name} | {precision} | {1e3 * direct:.1f} | {1e3 * winograd:.1f} | {direct / winograd:.2f} |"
            )


if __name__ == "__main__":
    main()
