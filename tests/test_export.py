from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import solune
from solune.cli import main
from solune.errors import SoluneError
from solune.export import export_onnx
from solune.networks import ARCHITECTURES, Prediction, build
from solune.ops.dispatch import select_backend
from solune.weights import WeightsInfo, save_weights
from tests.conformance import released


@pytest.mark.parametrize("architecture", released.ARCHITECTURE_NAMES)
def test_raft_export_matches_estimator(architecture, tmp_path):
    network, info = released.build_network(architecture), WeightsInfo(architecture, licence="CC0")
    for stage in [module for module in network.modules() if isinstance(module, torch.nn.Sequential)]:
        del stage[1:]  # A stage's second block adds seconds of tracing and no new operator.
    assert export_onnx(tmp_path / "model.onnx", network, info, iterations=1, hold_still=False) < 1e-3
    estimator = solune.Estimator(network, info, "cpu", "fp32")
    estimator.predictor.hold_still = False  # independent of the network, and covered by the test of lite
    check_model(tmp_path / "model.onnx", estimator)


@pytest.mark.parametrize(
    ("options", "shape"),
    [(["--size", "13x51"], [1, 2, 13, 51]), (["--largest", "130"], ["batch", 2, "height", "width"])],
)
def test_lite_export_from_cli(options, shape, tmp_path, capsys):
    network, generator = build("lite"), torch.Generator().manual_seed(0)
    for parameter in network.parameters():  # Zero-initialized layers would mask errors in their inputs.
        parameter.data = 0.06 * torch.randn(parameter.shape, generator=generator)
    weights, output = tmp_path / "weights.safetensors", tmp_path / "out" / "[red]%d.onnx"
    save_weights(weights, network, WeightsInfo("lite", licence="CC0"))
    assert main(["export", "-o", str(output), *options, "--weights", str(weights), "--iterations", "1"]) == 0
    assert str(output) in capsys.readouterr().out
    session = check_model(output, solune.load(weights, "cpu", "fp32"))
    assert [output.shape for output in session.get_outputs()] == [shape, [shape[0], 1, *shape[2:]]]
    if "--size" in options:  # OpenCV takes several times longer to load a model for any size.
        check_opencv(output, session)
    else:
        assert run_on_blank_frames(session, 13, 130).shape == (1, 2, 13, 130)
        for size in [(13, 131), (131, 13)]:
            with pytest.raises(Exception, match="sides of up to 130 px"):
                run_on_blank_frames(session, *size)


def check_opencv(path, session):
    """Check that OpenCV's DNN module runs the model, with the results of the ONNX Runtime `session`."""
    network, names = cv2.dnn.readNetFromONNX(str(path)), ["flow", "uncertainty"]
    frames = (frame[..., 40:53, 40:91].numpy().copy() for frame in released.read_frames())
    inputs = dict(zip(["frame1", "frame2"], frames, strict=True))
    for name, frame in inputs.items():
        network.setInput(frame, name)
    for actual, expected in zip(network.forward(names), session.run(names, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0.02, atol=2e-3)


def run_on_blank_frames(session, height, width):
    blank = np.zeros((1, 3, height, width), np.float32)
    return session.run(["flow"], {"frame1": blank, "frame2": blank})[0]


def check_model(output, estimator):
    """Check that the model is one standard file without local paths, and reproduces the estimator's flow."""
    assert list(output.parent.iterdir()) == [output]
    model, content = onnx.load(output), output.read_bytes()
    onnx.checker.check_model(model)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert (metadata["architecture"], metadata["licence"]) == (estimator.info.architecture, "CC0")
    for local_detail in (
        output.parents[1],
        Path(solune.__file__).parent,
        Path(torch.__file__).parent,
        "stack_trace",
        '.py"',
    ):
        assert str(local_detail).encode() not in content

    first, second = (frame[..., 40:53, 40:91].numpy() for frame in released.read_frames())
    session = onnxruntime.InferenceSession(content)
    flow, uncertainty = session.run(["flow", "uncertainty"], {"frame1": first, "frame2": second})
    images = ((255 * frame[0]).round().astype(np.uint8).transpose(1, 2, 0) for frame in (first, second))
    expected = estimator(*images, iterations=1)
    assert np.abs(expected.flow).mean() > 0.1
    np.testing.assert_allclose(flow[0].transpose(1, 2, 0), expected.flow, atol=2e-3)
    np.testing.assert_allclose(uncertainty[0, 0], expected.uncertainty, rtol=0.02)
    (static_flow,) = session.run(["flow"], {"frame1": first, "frame2": first})
    assert static_flow.any() != estimator.predictor.hold_still
    return session


@pytest.mark.parametrize("error", [1.0, float("nan")])
def test_divergent_model_is_not_written(error, tmp_path):
    class DivergentNetwork(ARCHITECTURES["lite"]):
        """Its export differs from its eager result, on non-identical frames only."""

        def refine(self, first, second, iterations, **options):
            frame1, frame2 = (scales[-1].features[1].expand(-1, 2, -1, -1) for scales in (first, second))
            return Prediction([(frame1 - frame2) * (error if select_backend(frame1) == "torch" else 0)], frame1)

    output = tmp_path / "model.onnx"
    output.write_text("earlier")
    with pytest.raises(SoluneError, match=r"model\.onnx: not written: ONNX Runtime"):
        export_onnx(output, DivergentNetwork(), WeightsInfo("lite"), largest=32, hold_still=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "436"], "--size: expected HEIGHTxWIDTH"),
        (["--size", "0x10"], "--size: expected HEIGHTxWIDTH"),
        (["--size", "99999x99999"], "--size: a size of 99999×99999"),
        (["--largest", "100"], "cannot be combined with size"),
        (["--iterations", "1,2,3,4"], "iterations"),
        (["--weights", "missing.pth"], "missing.pth: No such file"),
        (["-o", "model.flo"], "ends in .onnx"),
        (["-o", "weights.onnx"], "is an input"),
        (["-o", "weights.onnx/model.onnx"], "cannot be written"),
    ],
)
def test_invalid_options_print_one_line_and_write_nothing(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_weights("weights.onnx", build("lite"), WeightsInfo("lite"))
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["export", "-o", "model.onnx", "--size", "16x16", "--weights", "weights.onnx", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files
