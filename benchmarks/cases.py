"""The timed cases, by table, and their limits.

A subprocess imports this module with another checkout's solune, so workloads import solune's internals lazily.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import features, footage, inference, pipelines
from benchmarks.features import BATCH_SIZE, FRAME_COUNT
from benchmarks.inference import BUNDLED_MODELS, Size, Workload

SMALL, SINTEL, FULL_HD, ULTRA_HD, AERIAL = (128, 160), (436, 1024), (1080, 1920), (2160, 3840), (8000, 8000)
SMALL_PIV, LARGE_PIV = (256, 256), (1024, 1024)
STREAM_PAIR_COUNT = 16
PIV_PAIR_COUNT = 100
VIDEO_PAIR_COUNT = 200
MAX_GIGABYTES = 4


class Baseline(NamedTuple):
    """An earlier case, of the same size, whose time multiplied by `count` divides this case's time."""

    name: str
    count: int = 1
    max_ratio: float | None = None  # applies on a CPU


class Case(NamedTuple):
    name: str
    size: Size
    prepare: Callable[[Size, str], Workload]
    baseline: Baseline | None = None
    max_slowdown: float | None = None  # relative to the checkout given by `--against`
    max_gigabytes: float | None = None  # If set, the case runs in a subprocess, whose peak memory is measured.
    warm_up: bool = True  # whether it first runs on small frames, which compiles its kernels

    @property
    def label(self) -> str:
        return format_label(self.name, self.size)


def format_label(name: str, size: Size) -> str:
    return f"{name}, {size[0]}×{size[1]}"


def _list_pair_cases() -> list[Case]:
    fast, lite, pro = (partial(inference.prepare_pair, name, "auto") for name in BUNDLED_MODELS)
    stream = partial(features.prepare_stream, "fast", STREAM_PAIR_COUNT)
    cases = []
    for size in (SMALL, SINTEL, FULL_HD):
        fast_limit, stream_limit, lite_limit, pro_limit = (2, 1.5, 1.1, 3.2) if size == SINTEL else (None,) * 4
        cases += [
            Case("DIS", size, inference.prepare_dis),
            Case("fast", size, fast, Baseline("DIS", max_ratio=fast_limit)),
            Case(
                f"fast, stream of {STREAM_PAIR_COUNT}", size, stream, Baseline("DIS", STREAM_PAIR_COUNT, stream_limit)
            ),
            Case("lite", size, lite, Baseline("DIS"), max_slowdown=lite_limit),
            Case("pro", size, pro, Baseline("lite", max_ratio=pro_limit)),
        ]
    return cases


def _list_raft_cases() -> list[Case]:
    sun_raft, muun_raft = (partial(inference.prepare_pair, name, "auto") for name in ("sun-raft", "muun-raft"))
    baseline = Baseline("torchvision raft_large")
    return [
        Case(baseline.name, SINTEL, partial(inference.prepare_torchvision, "raft_large", False)),
        Case("sun-raft", SINTEL, sun_raft, baseline),
        Case("muun-raft", SINTEL, muun_raft, baseline),
    ]


def _list_feature_cases() -> list[Case]:
    pair_count = FRAME_COUNT - 1
    workloads = {  # each with its number of pairs
        "polish": (partial(features.prepare_refined_pair, polish=True), 1),
        "three frames": (partial(features.prepare_refined_pair, three_frames=True), 1),
        f"predictor, batch of {BATCH_SIZE}": (partial(features.prepare_batch, BATCH_SIZE), BATCH_SIZE),
        "track 20 points": (partial(features.prepare_tracking, 20), pair_count),
        "track 20,000 points": (partial(features.prepare_tracking, 20_000), pair_count),
        **{
            f"register, {model}": (partial(features.prepare_registration, model), pair_count)
            for model in ("translation", "rigid", "affine", "dense")
        },
        "view": (features.prepare_view, pair_count),
    }
    return [
        *(Case(name, SINTEL, prepare, Baseline("lite", count)) for name, (prepare, count) in workloads.items()),
        Case("predictor", SINTEL, partial(features.prepare_batch, 1)),
        Case("ONNX Runtime", SINTEL, features.prepare_onnx_runtime, Baseline("predictor", max_ratio=3)),
    ]


def _list_piv_cases() -> list[Case]:
    many_pairs = partial(features.prepare_measure, PIV_PAIR_COUNT)
    one_pair = partial(features.prepare_measure, 1)
    return [
        Case("OpenPIV", LARGE_PIV, features.prepare_openpiv),
        Case("measure", LARGE_PIV, one_pair, Baseline("OpenPIV", max_ratio=0.9)),
        Case("measure strain", LARGE_PIV, partial(one_pair, reference=0), Baseline("measure")),
        Case("OpenPIV", SMALL_PIV, features.prepare_openpiv),
        Case(
            f"measure {PIV_PAIR_COUNT} pairs",
            SMALL_PIV,
            many_pairs,
            Baseline("OpenPIV", PIV_PAIR_COUNT, 1),
            warm_up=False,
        ),
    ]


def _list_memory_cases() -> list[Case]:
    commands = {
        "solune flow": (AERIAL, "flow -o flow.flo"),
        "solune measure": (AERIAL, "measure -o field.nc"),
        "solune flow with pro": (ULTRA_HD, "flow -o flow.flo --weights pro"),
    }
    return [
        Case(name, size, partial(pipelines.prepare_pair_command, line), max_gigabytes=MAX_GIGABYTES)
        for name, (size, line) in commands.items()
    ]


def _list_command_cases() -> list[Case]:
    prepare_command = pipelines.prepare_command
    pair = partial(prepare_command, "flow {clip}/0.png {clip}/1.png -o flow.flo", "PNG", 2)
    first_run = partial(pair, first_run=True)
    cases = [
        Case("solune flow, one pair", SINTEL, pair),
        Case(
            "solune flow, first run", SINTEL, first_run, Baseline("solune flow, one pair", max_ratio=3), warm_up=False
        ),
    ]
    for kind, output, max_ratio in ((".flo", "out/", 1.1), ("video", "flow.mp4", 1.3)):
        prepare = partial(prepare_command, f"flow {{clip}} -o {output}", "MP4", VIDEO_PAIR_COUNT + 1)
        baseline = Baseline("lite", VIDEO_PAIR_COUNT, max_ratio)
        cases.append(Case(f"solune flow, {VIDEO_PAIR_COUNT} pairs to {kind}", SINTEL, prepare, baseline, warm_up=False))
    options = {"measure": "-o a.nc", "track": "--grid 16 -o a.csv", "register": "-o a.tif", "view": "-o a.html"}
    for command, line in options.items():
        prepare = partial(prepare_command, f"{command} {{clip}} {line}", "MP4", FRAME_COUNT)
        cases.append(Case(f"solune {command}", SMALL, prepare, warm_up=False))
    return cases


def _list_training_cases() -> list[Case]:
    prepare_step = pipelines.prepare_training_step
    return [
        Case("step of muun-raft, 1 pair", (192, 256), partial(prepare_step, "muun-raft-chairs", 1, 0.9)),
        Case("step of lite, 4 pairs", (96, 128), partial(prepare_step, pipelines.LITE_STEP, 4, 0.9)),
        Case("data for lite, 4 pairs", (256, 320), partial(pipelines.prepare_data_loading, "lite", 4)),
    ]


TABLES = {
    "One pair": _list_pair_cases(),
    "The RAFT networks": _list_raft_cases(),
    f"Features, with {FRAME_COUNT} frames where they take a clip": _list_feature_cases(),
    "Particle images": _list_piv_cases(),
    "Large frames": _list_memory_cases(),
    "The command line": _list_command_cases(),
    f"Reading {FRAME_COUNT} frames": [
        Case(kind, FULL_HD, partial(features.prepare_reading, kind)) for kind in footage.WRITERS
    ],
    "Training": _list_training_cases(),
}
CASES_BY_LABEL = {case.label: case for cases in TABLES.values() for case in cases}
