"""Registration of stacks with known motion, beside pystackreg and scikit-image: `python -m benchmarks.registration`.

The error is the mean distance in px between the flow from the first frame and the truth, over all later frames and all
pixels that lie at least 8 px inside both frames. Each peer is scored with the better of its two modes on each stack.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
from pystackreg import StackReg
from skimage.registration import phase_cross_correlation

import solune
from benchmarks.registration_stacks import SCENES, Simulation, Stack, make_pixel_grid

MARGIN = 8  # px
PHOTON_COUNTS = (1, 10, 1000)
# For each kind of motion: the global model that is fitted, and the parameters of the simulation.
MOTIONS = {
    "shifts": ("translation", {"drift": 1.0}),
    "rotates": ("rigid", {"rotation": 0.004}),
    "stretches": ("affine", {"rotation": 0.004, "strain": 0.002}),
    "bends": ("affine", {"rotation": 0.003, "bending": 1.5}),
}
STACKREG_MODELS = {"translation": StackReg.TRANSLATION, "rigid": StackReg.RIGID_BODY, "affine": StackReg.AFFINE}

Method = Callable[[np.ndarray], np.ndarray]  # from T×H×W frames to the T×H×W×2 flow from the first


def run_solune(estimator: solune.Estimator, model: str, frames: np.ndarray) -> np.ndarray:
    return np.array([aligned.flow for aligned in solune.register(estimator, frames, model=model)])


def run_stackreg(model: str, reference: str, frames: np.ndarray) -> np.ndarray:
    """Match each frame with the "first" or the "previous" as `reference`, and resample it, as solune does too."""
    stackreg, pixels = StackReg(STACKREG_MODELS[model]), make_pixel_grid(frames.shape[1])
    matrices = stackreg.register_stack(frames, reference=reference)
    stackreg.transform_stack(frames)
    return np.array([pixels @ matrix[:2, :2].T + matrix[:2, 2] - pixels for matrix in matrices])


def run_phase_correlation(normalization: str | None, frames: np.ndarray) -> np.ndarray:
    centered = frames - frames.mean(axis=(1, 2), keepdims=True)
    correlate = partial(phase_cross_correlation, upsample_factor=100, normalization=normalization)
    return np.array([correlate(frame, centered[0])[0][::-1] for frame in centered])[:, None, None]


def score_method(stack: Stack, method: Method) -> tuple[float, float]:
    """Return the error of `method` on `stack`, with missing flow counted as zero, and its CPU time in s."""
    start_time = time.process_time()
    flow = method(stack.frames)
    seconds = time.process_time() - start_time
    side = stack.frames.shape[1]
    pixels = make_pixel_grid(side)
    endpoints = np.stack(np.broadcast_arrays(pixels, pixels + stack.flow))
    is_scored = ((endpoints >= MARGIN) & (endpoints < side - MARGIN)).all(axis=(0, -1))
    return np.linalg.norm(np.nan_to_num(flow) - stack.flow, axis=-1)[1:][is_scored[1:]].mean(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="lite")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--frames", type=int, default=12)
    parser.add_argument("--side", type=int, default=192)
    arguments = parser.parse_args()
    estimator = solune.load(arguments.weights, device="cpu")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    run_solune(estimator, "dense", np.random.default_rng(0).random((2, arguments.side, arguments.side)))  # warm-up

    time_ratios: dict[str, list[float]] = {}
    print("| scene | motion | photons | pystackreg | scikit-image | solune, global | solune, `dense` |")
    print("|---" * 7 + "|")
    for scene in arguments.scenes:
        for motion_index, (motion, (model, parameters)) in enumerate(MOTIONS.items()):
            for photons in PHOTON_COUNTS:
                seed = [list(SCENES).index(scene), motion_index, photons]
                stack = Simulation(SCENES[scene], photons, **parameters).render(seed, arguments.frames, arguments.side)
                score = partial(score_method, stack)
                stackreg = min(score(partial(run_stackreg, model, reference)) for reference in ("first", "previous"))
                correlation = min(score(partial(run_phase_correlation, mode)) for mode in ("phase", None))
                results = {name: score(partial(run_solune, estimator, name)) for name in (model, "dense")}
                for name, (_, seconds) in results.items():
                    time_ratios.setdefault(name, []).append(seconds / stackreg[1])
                errors = " | ".join(f"{error:.3f}" for error, _ in (stackreg, correlation, *results.values()))
                print(f"| {scene} | {motion} | {photons} | {errors} |", flush=True)
    for name, ratios in time_ratios.items():
        print(f"{name}: CPU time over pystackreg's, median {np.median(ratios):.2f}, maximum {max(ratios):.2f}")


if __name__ == "__main__":
    main()
