"""Training, loading and the command line."""

import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

import cv2
import torch

import solune
from benchmarks import footage
from benchmarks.inference import Size, Workload, load_sample_pair
from solune.hardware import choose_precision
from solune.networks import build
from solune.ops.dispatch import plain_definitions

LITE_STEP = str(Path(__file__).with_name("lite_step.toml"))


def _load_stage(name: str, size: Size, batch_size: int) -> tuple[Any, Any, Any]:
    """Return the recipe `name`, its first stage and that stage's samples."""
    from solune.data.samples import SampleGenerator
    from solune.data.sources import StoredPairs
    from solune.training import read_recipe

    sizes = [f"data.crop.size={list(size)}", f"data.scenes.size={list(size)}"]
    recipe = read_recipe(name, [*sizes, f"batch={batch_size}", f"group={batch_size}"])
    stage = next(iter(recipe.stages.values()))
    first, second = load_sample_pair((384, 512))
    stored = {source: StoredPairs(1, lambda _: (first, second), "") for source in stage.data.sources}
    return recipe, stage, SampleGenerator(stage.data, stored, 0, 0)


def prepare_training_step(
    name: str,
    batch_size: int,
    progress: float,
    size: Size,
    device: str,
    disable_kernels: bool = False,
    graphs: bool = True,
) -> Workload:
    """Run one step of a recipe's first stage, at the fraction `progress` of it, on preloaded data."""
    from solune.data.samples import Batch
    from solune.training.stage_runner import StageRunner

    recipe, stage, samples = _load_stage(name, size, batch_size)
    torch.manual_seed(0)
    network = build(recipe.architecture, **recipe.network).to(device)
    runner = StageRunner(network, stage, choose_precision("auto", torch.device(device)), graphs=graphs)
    step = int(progress * stage.steps)
    group = samples.make_group(*next(runner.iterate_requests(step)))
    groups = itertools.repeat(Batch(*(tensor.to(device) for tensor in group)))

    def run() -> bool:
        with plain_definitions() if disable_kernels else nullcontext():
            return bool(runner.run_step(step, groups).finite)  # which synchronizes with the device

    return run


def prepare_data_loading(name: str, batch_size: int, size: Size, device: str) -> Workload:
    """Generate or crop, and augment, one step's pairs for every pass."""
    from solune.training.stage_runner import StageRunner

    recipe, stage, samples = _load_stage(name, size, batch_size)
    requests = StageRunner(build(recipe.architecture), stage, "fp32").iterate_requests(stage.steps // 2)
    return lambda: samples.make_group(*next(requests))


def prepare_command(
    line: str, kind: str, frame_count: int, size: Size, device: str, first_run: bool = False
) -> Workload:
    """Run a `solune` process from start to exit. On a `first_run` its kernel cache is empty.

    In `line`, {clip} is replaced by the path of footage in the format `kind`.
    """
    clip = footage.write_pan(kind, size, frame_count)
    arguments = [sys.executable, "-m", "solune", *(word.format(clip=clip) for word in line.split()), "--device", device]
    environment = os.environ | {"PYTHONPATH": str(Path(solune.__file__).resolve().parents[1])}

    def run() -> None:
        with tempfile.TemporaryDirectory() as directory:  # empty, so that the command does not resume
            cache_variables = {"NUMBA_CACHE_DIR": directory} if first_run else {}
            subprocess.run(
                arguments, cwd=directory, env=environment | cache_variables, check=True, stdout=subprocess.DEVNULL
            )

    return run


def prepare_pair_command(line: str, size: Size, device: str) -> Workload:
    """Run the `solune` command `line` in this process, on two RGB TIFF files."""
    from solune.cli import main

    directory = Path(tempfile.mkdtemp(dir=footage.get_work_directory()))
    paths = [str(directory / f"{index}.tif") for index in range(2)]
    for path, frame in zip(paths, load_sample_pair(size), strict=True):
        cv2.imwrite(path, frame, [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE])

    def run() -> None:
        with chdir(directory):
            if main([*line.split(), *paths, "--device", device, "--overwrite"]):
                raise RuntimeError(f"solune {line} failed")

    return run
