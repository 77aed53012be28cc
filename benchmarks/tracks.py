"""Point tracks beside OpenCV's Lucas-Kanade: `python -m benchmarks.tracks [DIRECTORY]`.

DIRECTORY holds labelled clips, such as TAP-Vid's: each NAME.mp4 with a NAME.npz of `positions` (T×N×2, as x, y in
pixels) and `visible` (T×N). Without it, clips are generated from scikit-image's photographs, with known motion, noise
and changing light. The points that are visible in the first frame are tracked from there.

The metrics are TAP-Vid's, averaged over thresholds of 1, 2, 4, 8 and 16 px. For labelled clips, errors are first scaled
to a frame of 256×256.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import skimage.data
import torch

import solune
from solune.tracking.frames import is_inside

THRESHOLDS = (1, 2, 4, 8, 16)  # px
EVALUATION_SIZE = 256  # px

HEIGHT, WIDTH = 192, 256  # of the generated clips
FRAME_COUNT = 80
GRID_SPACINGS = (32, 14)  # px: few points, which are matched in windows, and many, which are matched with dense flow
CENTER = complex(WIDTH - 1, HEIGHT - 1) / 2  # Positions are complex numbers x + iy, so a product rotates and zooms.
PIXELS = np.arange(WIDTH) + 1j * np.arange(HEIGHT)[:, None]
NOISE_STD = 3  # gray levels
DISC_RADIUS = 80  # px

# Frame t shows the photograph at gain · (pixel − CENTER) + offset. Each function returns (gain, offset).
CAMERAS: dict[str, Callable[[int], tuple[complex, complex]]] = {
    "pan and return": lambda t: (1, 150 + 300 * np.sin(np.pi * t / FRAME_COUNT) ** 2 + 200j + 0.3j * t),
    "zoom": lambda t: (0.6 * 3 ** (t / FRAME_COUNT), 560 + 0.4 * t + 200j),
    "rotating disc": lambda t: (np.exp(1j * np.radians(3 * t)), 230 + 200j),
}


class LabeledClip(NamedTuple):
    name: str
    frames: list[np.ndarray]
    positions: np.ndarray  # T×N×2
    visible: np.ndarray  # T×N
    error_scale: np.ndarray | float = 1.0  # along x and y


def read_clips(directory: Path) -> Iterator[LabeledClip]:
    """Yield the labelled clips in `directory`."""
    for path in sorted(directory.glob("*.mp4")):
        with av.open(path) as container, np.load(path.with_suffix(".npz")) as labels:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
            positions, visible = labels["positions"], labels["visible"].astype(bool)
        error_scale = EVALUATION_SIZE / np.array(frames[0].shape[1::-1])
        yield LabeledClip(path.stem, frames, positions[:, visible[0]], visible[:, visible[0]], error_scale)


def generate_clips() -> Iterator[LabeledClip]:
    """Yield a clip for each of `CAMERAS` and `GRID_SPACINGS`. The disc rotates in front of a static background."""
    photograph = np.hstack([skimage.data.astronaut()[:400, 50:450], skimage.data.coffee()])
    background, rng = skimage.data.chelsea()[:HEIGHT, :WIDTH], np.random.default_rng(0)
    for name, camera in CAMERAS.items():
        poses = [camera(t) for t in range(FRAME_COUNT)]
        radius, frames = DISC_RADIUS if "disc" in name else np.inf, []
        for t, (gain, offset) in enumerate(poses):
            source = (gain * (PIXELS - CENTER) + offset).astype(np.complex64)
            image = cv2.remap(photograph, source.real.copy(), source.imag.copy(), cv2.INTER_CUBIC)
            image = np.where(np.abs(PIXELS - CENTER)[..., None] > radius, background, image)
            image = image * (0.9 + 0.1 * np.sin(0.15 * t)) + rng.normal(0, NOISE_STD, image.shape)
            frames.append(image.clip(0, 255).astype(np.uint8))
        for spacing in GRID_SPACINGS:
            grid = PIXELS[12:-11:spacing, 12:-11:spacing].ravel() - CENTER
            anchors = poses[0][0] * grid[np.abs(grid) < radius - 4] + poses[0][1]
            tracks = np.array([(anchors - offset) / gain + CENTER for gain, offset in poses])
            positions = np.stack([tracks.real, tracks.imag], axis=-1)
            yield LabeledClip(name, frames, positions, is_inside(positions, (HEIGHT, WIDTH)))


def track_lucas_kanade(frames: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the T×N×2 positions of `points` in `frames` and their T×N visibility, with OpenCV's defaults."""
    positions, visible = [points.astype(np.float32)], [np.ones(len(points), bool)]
    for first, second in pairwise(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames):
        next_positions, status, _ = cv2.calcOpticalFlowPyrLK(first, second, positions[-1], None)
        positions.append(next_positions)
        visible.append(visible[-1] & status.ravel().astype(bool))
    return np.array(positions), np.array(visible)


def compute_metrics(clip: LabeledClip, positions: np.ndarray, visible: np.ndarray) -> list[float]:
    """Return the position accuracy, visibility accuracy and average Jaccard of `positions` and `visible` on `clip`."""
    errors = np.linalg.norm((positions - clip.positions) * clip.error_scale, axis=-1)[1:]
    expected, predicted = clip.visible[1:], visible[1:]
    is_close = (errors < np.reshape(THRESHOLDS, (-1, 1, 1))) & expected
    true_positives = (is_close & predicted).sum(axis=(1, 2))
    jaccard = true_positives / (expected.sum() + predicted.sum() - true_positives)
    return [is_close[:, expected].mean(), (predicted == expected).mean(), jaccard.mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--weights", default="lite")
    arguments = parser.parse_args()
    if arguments.directory and not any(arguments.directory.glob("*.mp4")):
        parser.error(f"{arguments.directory}: expected .mp4 clips with .npz labels, found none")
    estimator, rows = solune.load(arguments.weights, device="cpu"), []
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    print("| clip | points | position | visibility | Jaccard | Lucas-Kanade: position | visibility | Jaccard | CPU s |")
    print("|---" * 9 + "|")

    def print_row(name: str, point_count: object, row: list[float]) -> None:
        print(f"| {name} | {point_count} |", *(f"{value:.3f} |" for value in row[:-1]), f"{row[-1]:.1f} |", flush=True)

    for clip in read_clips(arguments.directory) if arguments.directory else generate_clips():
        points = clip.positions[0].clip(0, np.subtract(clip.frames[0].shape[1::-1], 1))
        start_time = time.process_time()
        tracks = estimator.track(clip.frames, points)
        duration = time.process_time() - start_time
        baseline = compute_metrics(clip, *track_lucas_kanade(clip.frames, points))
        rows.append([*compute_metrics(clip, tracks.positions, tracks.visible), *baseline, duration])
        print_row(clip.name, len(points), rows[-1])
    print_row("mean", "", np.mean(rows, axis=0).tolist())


if __name__ == "__main__":
    main()
