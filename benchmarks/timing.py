"""Timing a case, in this process or in a subprocess that imports solune from a given checkout."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import solune
from benchmarks.cases import CASES_BY_LABEL, SMALL

MIN_ROUND_SECONDS = 0.2  # a round repeats the workload for this long, and at least once
CASE_TIMEOUT = 3  # seconds per timer, after which no further round starts


class Timer:
    """Times one case at a time on `device`. In a `dry_run`, every case gets small frames."""

    def __init__(self, device: str, dry_run: bool) -> None:
        self.device, self.dry_run = device, dry_run

    def prepare_case(self, label: str) -> None:
        case = CASES_BY_LABEL[label]
        if case.warm_up and not self.dry_run:
            case.prepare(SMALL, self.device)()
        self.workload = case.prepare(SMALL if self.dry_run else case.size, self.device)

    def run_round(self) -> float:
        """Return the seconds of the fastest call."""
        durations: list[float] = []
        while sum(durations) < MIN_ROUND_SECONDS:
            start = time.perf_counter()
            self.workload()
            durations.append(time.perf_counter() - start)
        return min(durations)

    def get_peak_memory(self) -> float:
        """Return the peak memory of the process in GB, or NaN where the system does not report it."""
        if self.device != "cpu":
            return torch.cuda.max_memory_allocated() / 1e9
        status = Path("/proc/self/status")  # Unlike getrusage, it excludes the parent's memory before the exec.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9 if status.exists() else float("nan")

    def get_source_directory(self) -> str:
        return str(Path(solune.__file__).resolve().parents[1])


class SubprocessTimer:
    """A `Timer` in a subprocess, which imports solune from `source_directory`."""

    def __init__(self, source_directory: Path, device: str, dry_run: bool) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps([device, dry_run])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[1],
            env=os.environ | {"PYTHONPATH": str(source_directory.resolve())},
        )
        # Otherwise an installed solune would be compared with itself.
        if self._call("get_source_directory") != str(source_directory.resolve()):
            self.close()
            raise SystemExit(f"{source_directory}: contains no solune package; expected a checkout's src directory")

    def prepare_case(self, label: str) -> None:
        self._call("prepare_case", label)

    def run_round(self) -> float:
        return self._call("run_round")

    def get_peak_memory(self) -> float:
        return self._call("get_peak_memory")

    def close(self) -> None:
        self._process.communicate()

    def _call(self, *method_and_arguments: str) -> Any:
        print(json.dumps(method_and_arguments), file=self._process.stdin, flush=True)
        response = self._process.stdout.readline()
        if not response:
            raise RuntimeError("the timing subprocess has exited")
        return json.loads(response)


def measure_min_seconds(label: str, timers: list[Timer | SubprocessTimer], max_rounds: int) -> list[float]:
    """Return each timer's minimum time for the case `label`. The timers alternate."""
    for timer in timers:
        timer.prepare_case(label)
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + CASE_TIMEOUT * len(timers)
    while len(rounds) < max_rounds and time.perf_counter() < deadline:
        rounds.append([timer.run_round() for timer in timers])
    return [min(durations) for durations in zip(*rounds, strict=True)]


def _serve_requests(timer: Timer) -> None:
    responses, sys.stdout = sys.stdout, sys.stderr  # A workload's output must not mix with the responses.
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(timer, method)(*arguments)), file=responses, flush=True)


if __name__ == "__main__":
    _serve_requests(Timer(*json.loads(sys.argv[1])))
