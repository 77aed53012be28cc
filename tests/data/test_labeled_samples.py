import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from solune.data.samples import DataSettings, SampleGenerator
from solune.data.sources import StoredPairs
from solune.ops.sampling import warp
from tests import layouts

SIZE = (48, 64)
FRAMES = tuple(layouts.make_translating_frames(2, SIZE, 0))
NO_JITTER = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0, "box_chance": 0}
CROPS = [{"flip_chances": (0.5, 0.5), "margin": (4, 4)}, {"whole": True}, {"within": (40, 56), "zoom": {"chance": 0}}]


def make_batch(index, labels=None, **data):
    pairs = StoredPairs(1, lambda _: FRAMES, "", labels=labels and (lambda _: labels))
    settings = DataSettings(sources={"footage": 1}, **{"crop": {"size": SIZE, "whole": True, "flips": False}} | data)
    return SampleGenerator(settings, {"footage": pairs}, 0, 0).make_group(range(index, index + 1), 1, student=True)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from(CROPS), st.booleans())
def test_label_aligns_its_frames_after_any_geometric_augmentation(index, crop, mirrored):
    forward = layouts.make_true_flow(SIZE)
    forward[::3] = np.nan
    batch = make_batch(index, [forward, -layouts.make_true_flow(SIZE)], crop={"size": (32, 40)} | crop)
    batch = batch.flip_horizontally() if mirrored else batch
    for (first, second), label in zip((batch.clean, batch.clean.flip(0)), batch.labels, strict=True):
        flow, valid = label.split([2, 1], dim=1)
        aligned_error, unaligned_error = (
            ((first - other).abs() * valid)[..., 8:-8, 8:-8].sum() for other in (warp(second, flow), second)
        )
        assert aligned_error < 0.25 * unaligned_error


def test_invalid_label_stays_invalid_and_does_not_affect_its_neighbors():
    label = layouts.make_true_flow(SIZE)
    label[:, 32:] = np.nan
    u, _, valid = make_batch(0, [label], crop={"size": (48, 128), "whole": True, "flips": False}).labels[0, 0]
    assert valid[:, :65].all() and not valid[:, 65:].any()
    torch.testing.assert_close(u[:, :65], torch.full((48, 65), 4.0))


def test_channels_are_shuffled_for_the_network_alone_or_for_the_losses_too():
    unshuffled = make_batch(0, jitter=NO_JITTER).clean
    inputs = [make_batch(n, jitter=NO_JITTER | {"shuffle_channels": True}, student={"jitter": False}) for n in range(6)]
    fully_shuffled = [make_batch(n, jitter=NO_JITTER, shuffle_channels=True) for n in range(6)]
    assert all(
        torch.equal(batch.clean, unshuffled) and torch.equal(batch.student[:2], batch.jittered) for batch in inputs
    )
    assert all(torch.equal(batch.clean, batch.jittered) for batch in fully_shuffled)
    for batches in (inputs, fully_shuffled):
        assert any(not torch.equal(batch.jittered, unshuffled) for batch in batches)
        assert all(torch.equal(batch.jittered.sort(dim=2).values, unshuffled.sort(dim=2).values) for batch in batches)
