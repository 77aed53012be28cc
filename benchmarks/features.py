"""Workloads for the features that build on flow, and for the readers, called from Python with the weights loaded."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import solune
from benchmarks import footage
from benchmarks.inference import Size, Workload, load_estimator

FRAME_COUNT = 6
BATCH_SIZE = 4  # pairs
MAX_EXPORTED_SIDE = 1024  # px: a model for larger frames has more levels, and takes longer to export
MIN_OPENPIV_SIDE = 256  # px: its first pass needs several windows, so smaller frames are enlarged to this


def prepare_refined_pair(size: Size, device: str, three_frames: bool = False, **options: Any) -> Workload:
    previous, first, second = footage.generate_pan(size, 3)
    options["previous"] = previous if three_frames else None
    return partial(load_estimator("lite", device), first, second, **options)


def prepare_stream(name: str, pair_count: int, size: Size, device: str) -> Workload:
    estimator, clip = load_estimator(name, device), footage.generate_pan(size, pair_count + 1)
    return lambda: sum(1 for _ in estimator.stream(clip))


def prepare_batch(batch_size: int, size: Size, device: str) -> Workload:
    predictor = load_estimator("lite", device).predictor
    clip = torch.from_numpy(footage.generate_pan(size, batch_size + 1)).permute(0, 3, 1, 2).contiguous() / 255
    return torch.inference_mode()(lambda: predictor(clip[:-1], clip[1:]).cpu())


@cache
def _export_lite() -> Path:
    from solune.export import export_onnx

    lite, path = load_estimator("lite", "cpu"), footage.get_work_directory() / "lite.onnx"
    export_onnx(path, lite.network, lite.info, largest=MAX_EXPORTED_SIDE)
    return path


def prepare_onnx_runtime(size: Size, device: str) -> Workload:
    """Run the model for any size up to `MAX_EXPORTED_SIDE`, always on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(_export_lite(), options, providers=["CPUExecutionProvider"])
    first, second = (footage.generate_pan(size, 2) / np.float32(255)).transpose(0, 3, 1, 2).copy()
    return partial(session.run, None, {"frame1": first[None], "frame2": second[None]})


def prepare_measure(pair_count: int, size: Size, device: str, **options: Any) -> Workload:
    output, lite = footage.get_work_directory() / "field.nc", load_estimator("lite", device)
    frames = footage.generate_particle_images(size, pair_count + 1)
    return partial(solune.measure, frames, output, weights=lite, overwrite=True, **options)


def prepare_openpiv(size: Size, device: str) -> Workload:
    from benchmarks.piv import run_openpiv

    height, width = (max(side, MIN_OPENPIV_SIDE) for side in size)
    return partial(run_openpiv, *footage.generate_particle_images((height, width), 2))


def prepare_tracking(point_count: int, size: Size, device: str) -> Workload:
    points = np.random.default_rng(0).uniform(0, np.subtract(size[::-1], 1), (point_count, 2))
    return partial(load_estimator("lite", device).track, footage.generate_pan(size, FRAME_COUNT), points)


def prepare_registration(model: str, size: Size, device: str) -> Workload:
    lite, clip = load_estimator("lite", device), footage.generate_pan(size, FRAME_COUNT)
    return lambda: list(solune.register(lite, clip, model=model))


def prepare_view(size: Size, device: str) -> Workload:
    """Write a page from a video, which includes loading the weights."""
    clip, output = footage.write_pan("MP4", size, FRAME_COUNT), footage.get_work_directory() / "view.html"
    return partial(solune.write_view, clip, output, device=device, overwrite=True)


def prepare_reading(kind: str, size: Size, device: str) -> Workload:
    from solune.footage import open_footage

    path = footage.write_pan(kind, size, FRAME_COUNT)
    return lambda: list(open_footage(path).pairs())
