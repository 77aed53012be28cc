"""The figures of docs/bulk.md.

python -m benchmarks.bulk scaling            CPU time for 100 and for 1,000 tiny clips
python -m benchmarks.bulk batches            CPU time for a pair of small frames, alone and in batches
python -m benchmarks.bulk size DIRECTORY     the compact format against .flo, on frames 10 to 20 of each clip
"""

import argparse
import shutil
import tempfile
import time
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

import solune
from solune.formats.video_writer import SegmentEncoder
from solune.jobs.flow import batching
from solune.jobs.flow.job import write_results
from solune.jobs.flow.reader import open_results

TINY_SIZE, TINY_FRAME_COUNT = (32, 48), 3
MEASURED_FRAMES = slice(10, 21)


def write_tiny_clips(directory: Path, count: int) -> None:
    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        texture = rng.integers(0, 256, (*TINY_SIZE, 3), np.uint8)
        encoder = SegmentEncoder(directory / f"clip{index}.mp4", TINY_SIZE, Fraction(10))
        for frame in range(TINY_FRAME_COUNT):
            encoder.add_frame(np.roll(texture, frame, axis=1))
        encoder.close()


def benchmark_scaling(work_directory: Path) -> None:
    for count in (2, 100, 1000):  # the first only warms up
        clips, results = work_directory / "clips", work_directory / "results"
        write_tiny_clips(clips, count)
        seconds = []
        for _ in range(2):
            start = time.process_time()
            write_results(clips, results, format="compact", device="cpu")
            seconds.append(time.process_time() - start)
        print(f"{count} clips: {seconds[0]:.1f} s, and {seconds[1]:.2f} s to resume with nothing left")
        shutil.rmtree(clips)
        shutil.rmtree(results)


def benchmark_batching() -> None:
    estimator = solune.load(device="cpu")
    batching.MAX_BATCHED_PIXELS = 2**20  # to find the size at which batching stops helping
    methods = {
        "alone": estimator.estimate_pairs,
        "batched": lambda pairs: batching.estimate_in_batches(estimator, pairs),
    }
    for side in (32, 64, 128, 160, 192, 256):
        texture = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
        pairs = list(pairwise(np.roll(texture, frame, axis=1) for frame in range(batching.BATCH_SIZE + 1)))
        min_seconds = dict.fromkeys(methods, np.inf)
        for _ in range(3):
            for name, estimate in methods.items():
                start = time.process_time()
                list(estimate(pairs))
                min_seconds[name] = min(min_seconds[name], (time.process_time() - start) / len(pairs))
        print(f"{side}×{side}:", ", ".join(f"{1000 * seconds:.1f} ms {name}" for name, seconds in min_seconds.items()))


def benchmark_file_size(work_directory: Path, footage: Path) -> None:
    write_results(footage, work_directory, format="compact", frames=MEASURED_FRAMES)
    total_bytes = np.zeros(2)
    for name, sequence in open_results(work_directory).items():
        flo_bytes = len(sequence) * sequence[0].flow.nbytes
        compact_bytes = (work_directory / f"{name}.h5").stat().st_size
        total_bytes += (flo_bytes, compact_bytes)
        print(f"{name}: {compact_bytes / len(sequence) / 1e3:.0f} kB a pair, 1/{flo_bytes / compact_bytes:.1f} of .flo")
    print(f"all: 1/{total_bytes[0] / total_bytes[1]:.1f} of .flo")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=["scaling", "batches", "size"])
    parser.add_argument("directory", type=Path, nargs="?")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        if arguments.figure == "scaling":
            benchmark_scaling(Path(work_directory))
        elif arguments.figure == "batches":
            benchmark_batching()
        else:
            benchmark_file_size(Path(work_directory), arguments.directory)
