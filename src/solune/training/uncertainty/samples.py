"""Training samples of the uncertainty model: generated pairs, a network's flow on them, and its true error."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from solune.data.jitter import JitterSettings, degrade_frames, draw_shutter, quantize_frames
from solune.data.motions import draw_log_uniform
from solune.data.scenes import SceneSettings, generate_labeled_scene
from solune.data.textures import draw_smooth_noise
from solune.footage import compute_intensity_range, normalize_intensity
from solune.inference.polish import polish_flow
from solune.inference.uncertainty.features import compute_cell_statistics, compute_feature_pyramid
from solune.inference.uncertainty.model import LEVEL_WIDTHS
from solune.networks import FlowNetwork
from solune.ops.sampling import to_grayscale
from solune.settings import Settings, UnitInterval
from solune.training.motion_blur import apply_motion_blur

CUT_PROBABILITY = 0.04  # of a pair whose frames are unrelated, or one of which is blank
COMPRESSION_PROBABILITY = 0.3  # of an 8-bit pair
UNKNOWN_MOTION = 8  # px: the standard deviation of the error that is assumed across a cut
# Of a pair whose noise is correlated between pixels, as after demosaicing or lossy compression.
SMOOTHED_PROBABILITY, SMOOTHING_SIGMA = 0.12, (0.5, 1.5)  # px
FEW_ITERATIONS_PROBABILITY = 0.25
# Perturbed flow stands for other networks' errors, so that the model reads the frames and not one network's habits.
PERTURBATION_PROBABILITY, PERTURBATION = 0.1, (0.05, 8)  # px
MIN_TEXTURE_GRADIENT = 0.005  # of a frame's intensity range, per px
TEXTURE_RADIUS, MAX_BLANK_DISTANCE = 6, 48  # px from the nearest texture
MAX_REST_SPEED = 1e-4  # px
TARGET_STRIDE = 2  # px between the pixels whose errors are kept


class SampleGroup(Settings):
    """Pairs of one size and kind."""

    count: PositiveInt
    scenes: SceneSettings
    jitter: JitterSettings
    static: UnitInterval  # of the pairs, in which nothing moves
    polished: UnitInterval  # of the flows
    blank: UnitInterval = 0.07  # of the pairs, which are static and show only a gradient and noise
    sixteen_bits: UnitInterval = 0  # of the pairs, which are not rounded and are stretched to their own intensity range
    # A blank region may move unlike its surroundings. This is added to its error, in px per px from any texture.
    blank_drift: NonNegativeFloat = 0


class Sample(NamedTuple):
    """One pair or a batch, in float16."""

    features: list[Tensor]
    error: Tensor  # B×1×(H/2)×(W/2), px
    speed: Tensor  # the length of the true flow


@torch.no_grad()
def generate_sample(group: SampleGroup, network: FlowNetwork, rng: Generator) -> Sample:
    """Return the features and targets of one random pair.

    Args:
        group: The kind of pair.
        network: The network whose flow is assessed.
        rng: The source of randomness.
    """
    frames, true_flow, unknown_motion = _generate_pair(group, rng)
    first, second = _capture_frames(frames, true_flow, group, rng).split(1)
    iterations = rng.integers(1, (5, 3)).tolist() if rng.uniform() < FEW_ITERATIONS_PROBABILITY else None
    flow = network(first, second, iterations).flow
    if rng.uniform() < PERTURBATION_PROBABILITY:
        noise = draw_smooth_noise(rng, group.scenes.size, round(draw_log_uniform(rng, 2, 32)), channels=2)
        flow = flow + draw_log_uniform(rng, *PERTURBATION) * _to_tensor(noise[None])
    if rng.uniform() < group.polished:
        flow = polish_flow(first, second, flow)

    statistics = compute_cell_statistics(to_grayscale(first), to_grayscale(second), flow)
    error = (flow - true_flow - unknown_motion).square().sum(dim=1, keepdim=True).sqrt()
    speed = F.avg_pool2d(true_flow.square().sum(dim=1, keepdim=True).sqrt(), TARGET_STRIDE)
    features = [level.half() for level in compute_feature_pyramid(statistics, len(LEVEL_WIDTHS))]
    return Sample(features, error[..., ::TARGET_STRIDE, ::TARGET_STRIDE].half(), speed.half())


def _generate_pair(group: SampleGroup, rng: Generator) -> tuple[np.ndarray, Tensor, Tensor]:
    """Return clean 2×H×W×3 frames, their 1×2×H×W flow, and random motion of the kind that they could not show."""
    scene = generate_labeled_scene(group.scenes, rng)
    frames, flow = np.stack([scene.first, scene.second]), scene.flow
    kind = rng.uniform()
    if kind < group.blank:
        frames[:], flow = _draw_blank_frame(group.scenes.size, rng), np.zeros_like(flow)
    elif kind < group.blank + CUT_PROBABILITY:
        index = rng.integers(2)
        frames[index] = frames[index, ::-1, ::-1] if rng.uniform() < 0.7 else _draw_blank_frame(group.scenes.size, rng)
        flow = flow + UNKNOWN_MOTION * rng.standard_normal(2, dtype=np.float32)
    elif rng.uniform() < group.static:
        frames[0], flow = frames[1], np.zeros_like(flow)
    spread = (
        UNKNOWN_MOTION / 2 if kind < group.blank else group.blank_drift * _compute_texture_distance(frames[0, ..., 1])
    )
    drift = draw_smooth_noise(rng, group.scenes.size, 4, channels=2) * np.atleast_3d(spread)
    return frames, _to_tensor(flow[None]), _to_tensor(drift[None])


def _draw_blank_frame(size: tuple[int, int], rng: Generator) -> np.ndarray:
    gradient = rng.choice([0, 0.1]) * draw_smooth_noise(rng, size, 2)
    return (rng.uniform(-0.2, 1.1) + gradient).clip(0, 1)


def _compute_texture_distance(gray: np.ndarray) -> np.ndarray:
    """Return how many px each pixel of `gray` lies beyond `TEXTURE_RADIUS` from the nearest texture."""
    is_blank = np.hypot(*np.gradient(gray)) <= MIN_TEXTURE_GRADIENT * np.ptp(gray)
    distance = cv2.distanceTransform(is_blank.view(np.uint8), cv2.DIST_L2, 3)
    return (distance - TEXTURE_RADIUS).clip(0, MAX_BLANK_DISTANCE)


def _capture_frames(frames: np.ndarray, flow: Tensor, group: SampleGroup, rng: Generator) -> Tensor:
    """Return `frames` as a camera gives them and the estimator scales them, 2×3×H×W."""
    if shutter := draw_shutter(group.jitter, rng):
        blurred = apply_motion_blur(_to_tensor(frames), torch.cat([flow, flow]), torch.full((2,), shutter))
        frames = blurred.permute(0, 2, 3, 1).contiguous().numpy()
    is_sixteen_bit = rng.uniform() < group.sixteen_bits
    frames = degrade_frames(frames, group.jitter, rng)
    if rng.uniform() < SMOOTHED_PROBABILITY:
        sigma = rng.uniform(*SMOOTHING_SIGMA)
        frames = np.stack([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames])
    if is_sixteen_bit:
        limits = compute_intensity_range(*frames)
        frames = np.stack([normalize_intensity(frame, limits) for frame in frames])
    else:
        frames = quantize_frames(frames, rng, COMPRESSION_PROBABILITY)
    return _to_tensor(frames)


def _to_tensor(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).float().contiguous()
