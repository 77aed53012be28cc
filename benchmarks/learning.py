"""Measure and draw what the recipes `*-scenes` learned. See docs/evidence.md. It needs matplotlib."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from solune import colorize, load
from solune.data.scenes import LabeledScene
from solune.estimator import Estimator
from solune.evaluation.scenes import TEST_SCENES, compute_scene_errors, generate_holdout_scene
from solune.study.table import format_markdown_table
from solune.training import Recipe
from solune.training.recipe import Stage
from solune.visualization.color import compute_color_radius

PLOTTED_SCENES = TEST_SCENES[:6]
# These have the same stages, so they share a plot.
PLOTTED_NETWORKS = {"sun-raft": "Sun-RAFT", "muun-raft": "Muun-RAFT"}


def read_stages(run: Path) -> dict[str, Stage]:
    return Recipe.model_validate_json(load(run / "weights.safetensors").info.recipe).stages


def build_error_table(runs: dict[str, Path], precision: str) -> list[str]:
    """Score each network's own flow, with the iterations that it trained with and with its default ones."""
    rows = [["network", "iterations", "all", "visible", "occluded", "zero flow", "best constant"]]
    for name, run in runs.items():
        stage = read_stages(run)["scenes"]
        estimator = load(run / "weights.safetensors", precision=precision)
        estimator.predictor.hold_still = False
        for iterations in dict.fromkeys(map(estimator.network.resolve_iterations, (stage.iterations, None))):
            errors = compute_scene_errors(estimator, stage.data.scenes, TEST_SCENES, iterations)
            counts = ", ".join(map(str, iterations))
            rows.append([name, counts, *(f"{error:.3f}" for error in errors.values())])
    return format_markdown_table(rows)


def draw_curves(runs: dict[str, Path], path: Path) -> None:
    """The stages' scenes differ, so each error is given as a fraction of zero flow's on the same scenes."""
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for name, run in runs.items():
        log = EventAccumulator(str(run / "curves")).Reload()
        events = [log.Scalars(f"validation/scenes/{key}") for key in ("epe", "constant-flow", "zero-flow")]
        steps = [event.step for event in events[0]]
        error, constant, zero = np.array([[event.value for event in curve] for curve in events])
        axes.plot(steps, error / zero, ".-", label=name)
    second_stage = read_stages(run)["pans"].steps
    axes.hlines(constant[-1] / zero[-1], second_stage, steps[-1], "black", "dashed", label="best constant flow")
    axes.axvline(second_stage, color="gray", linewidth=0.5)
    axes.set(xlabel="step", ylabel="error ÷ zero flow's error", xlim=0, ylim=(0, 1.2))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def compute_coarse_estimates(estimator: Estimator, stage: Stage, scene: LabeledScene) -> dict[str, np.ndarray]:
    """Return Muun-RAFT's last estimate at 1/16, upsampled by its own mask and then by each method."""
    network, flows = estimator.network, {}
    frames = (torch.from_numpy(frame).permute(2, 0, 1)[None].to(estimator.device) / 255 for frame in scene[:2])
    with estimator.inference_context():
        first, second = (network.encode(frame, every=True) for frame in frames)
        for name, scales in (("bilinear", [scale._replace(guide=None) for scale in first]), ("context masks", first)):
            estimates = network.refine(scales, second, stage.iterations, every=True).estimates
            flows[f"1/16, {name}"] = estimates[network.resolve_iterations(stage.iterations)[0] - 1]
    return {name: flow[0].permute(1, 2, 0).cpu().numpy() for name, flow in (flows | {"final": estimates[-1]}).items()}


def compare_upsampling(run: Path, path: Path) -> dict[str, float]:
    """Draw the first test scenes, and return each estimate's mean error over all of them."""
    estimator, stage, errors = load(run / "weights.safetensors", precision="fp32"), read_stages(run)["scenes"], []
    figure, rows = plt.subplots(len(PLOTTED_SCENES), 5, figsize=(9, 7.4), layout="constrained")
    for seed in TEST_SCENES:
        scene = generate_holdout_scene(stage.data.scenes, seed)
        flows = compute_coarse_estimates(estimator, stage, scene)
        errors.append([np.linalg.norm(flow - scene.flow, axis=-1).mean() for flow in flows.values()])
        if seed in PLOTTED_SCENES:
            plotted_flows = {"true flow": scene.flow} | flows
            panels = {name: colorize(flow, compute_color_radius(scene.flow)) for name, flow in plotted_flows.items()}
            row = rows[PLOTTED_SCENES.index(seed)]
            for axes, (name, panel) in zip(row, ({"frame": scene.first} | panels).items(), strict=True):
                axes.imshow(panel, interpolation="nearest")
                axes.set(xticks=[], yticks=[], title=name if seed == PLOTTED_SCENES[0] else "")
    figure.savefig(path, dpi=110)
    return dict(zip(flows, np.mean(errors, axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="directories of finished runs, one for each network")
    parser.add_argument("--precision", default="fp32", help="for the table")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs"), help="the directory for the two plots")
    arguments = parser.parse_args()
    runs = {load(run / "weights.safetensors").info.architecture: run for run in arguments.runs}
    arguments.output.mkdir(parents=True, exist_ok=True)
    if plotted_runs := {title: runs[name] for name, title in PLOTTED_NETWORKS.items() if name in runs}:
        draw_curves(plotted_runs, arguments.output / "learning.png")
    if "muun-raft" in runs:
        for name, error in compare_upsampling(runs["muun-raft"], arguments.output / "upsampling.png").items():
            print(f"Muun-RAFT, {name}: {error:.3f} px")
    print(*build_error_table(runs, arguments.precision), sep="\n")


if __name__ == "__main__":
    main()
