import pickle

import numpy as np
import pytest
import torch

import solune
from solune import SoluneError
from solune.inference import Encoding
from solune.networks import build
from tests.inference.synthetic import make_texture, quantize_to_uint8

TRUE_FLOW = torch.tensor([2.0, -1.0]).view(1, 2, 1, 1)
IMAGES = quantize_to_uint8([np.roll(make_texture((37, 50)), (-step, 2 * step), (0, 1)) for step in range(3)])
FRAMES = torch.from_numpy(IMAGES)[:, None]


@pytest.fixture
def predictor():
    return solune.load(device="cpu", precision="fp32").predictor


def compute_median_epe(flow):
    return (flow - TRUE_FLOW).norm(dim=1).median()


@torch.no_grad()
def test_all_input_formats_match_estimator(predictor):
    estimator = solune.load(device="cpu", precision="fp32")
    expected = torch.stack([torch.from_numpy(estimate.flow) for estimate in estimator.stream(IMAGES)])
    assert compute_median_epe(expected.permute(0, 3, 1, 2)) < 0.3
    for frames in (FRAMES, FRAMES.repeat(1, 3, 1, 1), FRAMES / 255, FRAMES.double() / 255):
        torch.testing.assert_close(predictor(frames[:-1], frames[1:]).permute(0, 2, 3, 1), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_encodings_can_be_indexed_and_concatenated(predictor):
    encoded = predictor.encode(FRAMES)
    second = Encoding.cat([encoded[2], predictor.encode(FRAMES[:1], context=False), encoded[-2].without_context()])
    expected = predictor(FRAMES[[0, 1, 1]], FRAMES[[2, 0, 1]])
    torch.testing.assert_close(predictor.match(encoded[[0, 1, 1]], second), expected, atol=1e-3, rtol=0)
    with pytest.raises(SoluneError, match="without context"):
        predictor.match(second, encoded)


@torch.no_grad()
def test_encoding_copies_input_buffer(predictor):
    buffer = FRAMES[:1].repeat(1, 3, 1, 1) / 255
    first = predictor.encode(buffer)
    buffer.copy_(FRAMES[1:2] / 255)
    assert compute_median_epe(predictor.match(first, predictor.encode(buffer))) < 0.3


def test_gradients_reach_frames_and_weights(predictor):
    frames = (FRAMES / 255).requires_grad_()
    predictor(frames[:1], frames[1:2]).square().mean().backward()
    assert frames.grad.isfinite().all() and frames.grad[0].any()
    assert any(weight.grad is not None and weight.grad.any() for weight in predictor.parameters())


@torch.no_grad()
def test_predictor_can_be_pickled_and_moved(predictor):
    expected = predictor(FRAMES[:1], FRAMES[1:2])
    assert torch.equal(pickle.loads(pickle.dumps(predictor))(FRAMES[:1], FRAMES[1:2]), expected)
    assert predictor.to("meta").device.type == "meta"


@torch.no_grad()
@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_is_close_to_fp32(predictor, precision, dtype):
    fp32_flow = predictor(FRAMES[:1], FRAMES[1:2])
    with torch.autocast("cpu", dtype):
        by_autocast = predictor(FRAMES[:1], FRAMES[1:2])
    by_name = solune.load(device="cpu", precision=precision).predictor(FRAMES[:1], FRAMES[1:2])
    assert by_name.dtype == torch.float32 and torch.equal(by_name, by_autocast)
    assert 0 < (by_name - fp32_flow).norm(dim=1).mean() < 0.05


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (FRAMES.float(), r"must lie in \[0, 1\]"),
        (FRAMES / 127.5 - 1, r"must lie in \[0, 1\]"),
        (FRAMES * torch.nan, r"must lie in \[0, 1\]"),
        (FRAMES.long(), "expected uint8"),
        (FRAMES[0], "B×C×H×W"),
        (FRAMES.permute(0, 2, 3, 1), "1 or 3 channels"),
        (IMAGES, "the estimator takes arrays"),
        (FRAMES[:2], "2 of 37×50 and 3 of 37×50"),
    ],
)
def test_invalid_frames_are_rejected(predictor, frames, cause):
    with pytest.raises(SoluneError, match=cause):
        predictor(frames, FRAMES)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_converted_weights_give_the_same_flow(predictor, dtype):
    frames = (FRAMES / 255).to(dtype).requires_grad_(dtype == torch.float64)
    prediction = predictor.to(dtype).predict(predictor.encode(frames[:1]), predictor.encode(frames[1:2]))
    assert prediction.flow.dtype == prediction.uncertainty.dtype == torch.float32
    assert compute_median_epe(prediction.flow) < 0.3 and prediction.uncertainty.isfinite().all()
    if frames.requires_grad:
        prediction.flow.sum().backward()
        assert frames.grad.any()


@pytest.mark.parametrize("architecture", ["sun-raft", "muun-raft", "uflow"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.05), (torch.float64, 1e-3)])
@torch.no_grad()
def test_every_architecture_runs_with_converted_weights(architecture, dtype, tolerance):
    predictor = solune.Predictor(build(architecture).eval(), iterations=1, hold_still=False)
    frames = FRAMES[:2, None, :, :32, :32]
    expected = predictor(*frames)
    assert (predictor.to(dtype)(*frames) - expected).norm() < tolerance * expected.norm()
