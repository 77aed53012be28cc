"""Score and time `measure` beside OpenPIV's three passes, on labeled particle images and on generated sine waves.

python -m benchmarks.piv [DIRECTORY]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from openpiv import windef
from openpiv.settings import PIVSettings

import solune
from solune.data.datasets import open_dataset

BORDER = 8  # px that are not scored
SHIFTS = np.arange(1, 10) / 10  # px
WAVELENGTHS = (12, 16, 24, 32, 48, 64, 128)  # px
WAVE_AMPLITUDE = 0.5  # px
REPEAT_COUNT = 3

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from two gray frames to H×W×2 flow, NaN where it has none


def run_openpiv(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Use OpenPIV's defaults, windows of 64, 32 and 16 px that overlap by half, which give a vector every 8 px."""
    x, y, u, v, _ = windef.simple_multipass(first.astype(np.int32), second.astype(np.int32), PIVSettings())
    flow = np.full((*first.shape, 2), np.nan, np.float32)
    flow[y[::-1].astype(int), x.astype(int)] = np.dstack([u, -v])  # its y points up
    return flow


def measure_frames(frames: Sequence[np.ndarray], **options: object) -> dict[str, np.ndarray]:
    """Return the last arrays that `measure` writes for `frames`, with the top row first."""
    with tempfile.TemporaryDirectory() as directory:
        solune.measure(frames, Path(directory, "field.nc"), **options)
        arrays = solune.read_field(Path(directory, "field.nc"), -1).arrays
    return {name: values[::-1] for name, values in arrays.items()}


def run_measure(first: np.ndarray, second: np.ndarray, grid: int = 1, **options: object) -> np.ndarray:
    """Return `measure`'s valid vectors at the centers of their cells."""
    arrays = measure_frames([first, second], grid=grid, **options)
    flow = np.full((*first.shape, 2), np.nan, np.float32)
    flow[grid // 2 :: grid, grid // 2 :: grid] = np.dstack([arrays["u"], -arrays["v"]])
    return flow


def crop_border(field: np.ndarray) -> np.ndarray:
    return field[BORDER:-BORDER, BORDER:-BORDER]


def shift_frame(frame: np.ndarray, shift: float) -> np.ndarray:
    """Shift `frame` to the right by `shift` px with the Fourier shift theorem, which has no sub-pixel bias."""
    phase = np.exp(-2j * np.pi * shift * np.fft.rfftfreq(frame.shape[1]))
    shifted = np.fft.irfft(np.fft.rfft(frame) * phase, frame.shape[1])
    return shifted.round().clip(0, np.iinfo(frame.dtype).max).astype(frame.dtype)


def compute_max_bias(method: Method, frame: np.ndarray) -> float:
    return max(abs(np.nanmean(crop_border(method(frame, shift_frame(frame, s)))[..., 0]) - s) for s in SHIFTS)


def render_particles(displace: Callable[[np.ndarray], np.ndarray], side: int, frame_count: int = 2) -> list[np.ndarray]:
    """Render 0.06 particles a pixel, of σ 0.8 px with 2 gray levels of noise, moving right by `displace(y)` a frame."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, side, (2, round(0.06 * side**2), 1)).astype(np.float32)
    pixels = np.arange(side, dtype=np.float32)
    y_profile = rng.uniform(80, 220, y.shape).astype(np.float32) * np.exp(-((pixels - y) ** 2) / 1.28)
    images = (y_profile.T @ np.exp(-((pixels - (x + i * displace(y)) % side) ** 2) / 1.28) for i in range(frame_count))
    return [(image + rng.normal(10, 2, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def compute_wave_gain(method: Method, wavelength: float) -> float:
    """Return the fraction of the amplitude of a shear wave of `wavelength` px that `method` measures."""
    frames = render_particles(lambda y: 2 + WAVE_AMPLITUDE * np.sin(2 * np.pi * y / wavelength), 256)
    u = crop_border(method(*frames))[..., 0]
    rows = np.nonzero(np.isfinite(u))[0] + BORDER
    basis = np.stack([np.sin(2 * np.pi * rows / wavelength), np.cos(2 * np.pi * rows / wavelength), 0 * rows + 1], 1)
    coefficients = np.linalg.lstsq(basis, u[np.isfinite(u)])[0]
    return float(np.hypot(*coefficients[:2]) / WAVE_AMPLITUDE)


def compare_cpu_time(frames: list[np.ndarray], estimator: solune.Estimator) -> float:
    """Return the best CPU time of `measure` on `frames`, including its file, divided by OpenPIV's. They alternate."""
    runs = [
        lambda: measure_frames(frames, weights=estimator),
        lambda: [run_openpiv(*pair) for pair in pairwise(frames)],
    ]
    seconds = np.empty((REPEAT_COUNT, len(runs)))
    for index in np.ndindex(seconds.shape):
        start = time.process_time()
        runs[index[1]]()
        seconds[index] = time.process_time() - start
    return float(np.divide(*seconds.min(axis=0)))


def print_header(title: str, columns: Sequence[object]) -> None:
    print(f"\n| {title} | " + " | ".join(map(str, columns)) + " |\n|---" + "|---" * len(columns) + "|")


def print_row(title: str, cells: Sequence[float]) -> None:
    print(f"| {title} | " + " | ".join(f"{cell:.3f}" for cell in cells) + " |", flush=True)


def print_accuracy(directory: Path, estimator: solune.Estimator) -> None:
    """Print the errors on the labeled pairs in `directory`, and `measure`'s valid fraction and uncertainty."""
    methods: dict[str, Method] = {
        "OpenPIV": run_openpiv,
        "network": lambda *frames: estimator(*frames).flow,
        "polished": lambda *frames: estimator(*frames, polish=True).flow,
        "`measure`": partial(run_measure, weights=estimator),
    }
    print_header("px", [*methods, "valid", "median error", "median uncertainty"])
    samples, rows = open_dataset("folder", directory).samples, []
    for sample in samples:
        frames = sample.read_frames()
        truth = sample.read_ground_truth(frames[0].shape).flow[:, :, 0]
        errors = [crop_border(np.linalg.norm(method(*frames) - truth, axis=-1)) for method in methods.values()]
        arrays = measure_frames(frames, weights=estimator, grid=1)
        medians = [np.nanmedian(errors[-1]), np.median(crop_border(arrays["uncertainty"]))]
        rows.append([*map(np.nanmean, errors), np.mean(arrays["flag"] == 0), *medians])
        print_row(sample.first.parent.name, rows[-1])
    print_row("mean", np.mean(rows, axis=0))
    biases = [[compute_max_bias(method, sample.read_frames()[0]) for method in methods.values()] for sample in samples]
    print_row("worst bias", np.max(biases, axis=0))


def print_wave_gains(estimator: solune.Estimator) -> None:
    measure = partial(run_measure, weights=estimator, outliers="keep")
    methods: dict[str, Method] = {
        "OpenPIV": run_openpiv,
        "`measure`": partial(measure, grid=8),
        "`--grid 4`": partial(measure, grid=4),
        "`--grid 1`": measure,
        "`--grid 1 --no-polish`": partial(measure, polish=False),
        "`--grid 1 --reference 0`": partial(measure, reference=0),
    }
    print_header("wavelength, px", WAVELENGTHS)
    for name, method in methods.items():
        print_row(name, [compute_wave_gain(method, wavelength) for wavelength in WAVELENGTHS])


def print_cpu_times(estimator: solune.Estimator) -> None:
    frames = render_particles(lambda y: 2 + np.sin(y / 20), 256, frame_count=101)
    print_header("CPU time", ["`measure` over OpenPIV"])
    print_row("1024×1024", [compare_cpu_time([np.tile(frame, (4, 4)) for frame in frames[:2]], estimator)])
    print_row("100 pairs of 256×256", [compare_cpu_time(frames, estimator)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", help="gray pairs with flow files, as for `solune evaluate`")
    parser.add_argument("--weights", default="lite")
    args = parser.parse_args()
    estimator = solune.load(args.weights, device="cpu").with_hold_still(False)
    if args.directory:
        print_accuracy(args.directory, estimator)
    print_wave_gains(estimator)
    print_cpu_times(estimator)


if __name__ == "__main__":
    main()
