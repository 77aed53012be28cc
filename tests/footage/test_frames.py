import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from solune.errors import SoluneError
from solune.footage import check_pair, compute_intensity_range, load_frame, normalize_intensity, pairs_of
from tests.footage.samples import make_noise

RGB = make_noise((6, 8, 3))


@pytest.mark.parametrize(
    "source",
    [RGB.transpose(2, 0, 1), RGB[..., ::-1].copy()[..., ::-1], np.dstack([RGB, RGB[..., 0]]), Image.fromarray(RGB)],
)
def test_layouts_give_one_contiguous_frame(source):
    frame = load_frame(source)
    np.testing.assert_array_equal(frame, RGB, strict=True)
    assert frame.flags.c_contiguous


def test_dtype_conversion():
    assert load_frame(RGB) is RGB
    np.testing.assert_array_equal(load_frame(np.eye(2, dtype=bool)), np.eye(2, dtype=np.uint8) * 255, strict=True)
    np.testing.assert_array_equal(load_frame(RGB.astype(">u2")), RGB.astype(np.uint16), strict=True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "not NoneType"),
        (np.zeros((2, 8, 8, 3)), "shape"),
        (np.zeros((8, 8, 8)), "shape"),
        (np.zeros((0, 8)), "no pixels"),
        (np.zeros((8, 8), complex), "real numbers"),
        (np.broadcast_to(0.0, (10**5, 10**5)), "over the limit"),
        ([[1], [1, 2]], "cannot be read"),
    ],
)
def test_invalid_frame_error_names_cause(source, cause):
    with pytest.raises(SoluneError, match=f"frame2: .*{cause}"):
        load_frame(source, "frame2")


def test_pairs_must_share_size_and_scale():
    check_pair(RGB, RGB[..., 0])
    check_pair(RGB.astype(np.float32), RGB.astype(np.float64))
    with pytest.raises(SoluneError, match="a is 6×8 but b is 5×8"):
        check_pair(RGB, RGB[:5], ("a", "b"))
    for other in (RGB / 255, RGB.astype(np.uint16) * 257):
        with pytest.raises(SoluneError, match="no intensity scale"):
            check_pair(RGB, other)


def test_dark_8_bit_frames_are_not_stretched():
    dark = RGB // 8
    np.testing.assert_array_equal(
        normalize_intensity(dark, compute_intensity_range(dark, dark)), dark.astype(np.float32) / 255, strict=True
    )


@pytest.mark.parametrize("shape", [(48, 64), (48, 64, 3), (1600, 1600)])
def test_hot_pixels_do_not_set_the_range_of_12_bit_frames(shape):
    first, second = make_noise((2, *shape), np.uint16) >> 4
    first[:4, :4] = second[9, :10] = 65535
    low, high = compute_intensity_range(first, second)
    assert low < 100 and 4000 < high < 4096
    assert compute_intensity_range(second, first) == (low, high)


@pytest.mark.parametrize(("fraction", "noise_level"), [(0.005, 8), (0.005, 1), (0.0003, 1)])
def test_sparse_particles_set_the_range(fraction, noise_level):
    frames = 100 + make_noise((2, 200, 200), np.uint16) % noise_level
    frames[np.random.default_rng(1).random(frames.shape) < fraction] = 3000
    frames[0, 0, 0] = 65535
    assert compute_intensity_range(*frames) == (100, 3000)


@pytest.mark.parametrize("value", [0.0, -3.0, 1e19])
def test_constant_frames_stay_finite(value):
    frame = np.full((3, 3), value, np.float32)
    np.testing.assert_array_equal(
        normalize_intensity(frame, compute_intensity_range(frame, frame)), np.zeros((3, 3, 3))
    )


@given(
    shape=st.tuples(st.integers(2, 30), st.integers(2, 30)),
    change=st.sampled_from(
        [
            (np.uint16, 256, 0),
            (np.int16, 256, -32768),
            (np.int64, 1, 10**12),
            (np.float16, 256, -32512),
            (np.float32, 1e-20, 0),
            (np.float32, 2.5e17, -3.2e19),
            (np.float64, 1e-3, 1e7),
        ]
    ),
)
def test_normalization_is_invariant_to_dtype_gain_and_offset(shape, change):
    dtype, gain, offset = change
    original = make_noise((2, *shape)).astype(np.float64)
    transformed = (original * gain + offset).astype(dtype)
    normalized = normalize_intensity(transformed[0], compute_intensity_range(*transformed))
    assert (
        normalized.shape == (*shape, 3)
        and normalized.dtype == np.float32
        and 0 <= normalized.min() <= normalized.max() <= 1
    )
    np.testing.assert_allclose(
        normalized, normalize_intensity(original[0], compute_intensity_range(*original)), atol=1e-4
    )


def test_reused_buffer_gives_distinct_frames():
    def generate_frames():
        buffer = np.empty((4, 4), np.uint8)
        for value in range(3):
            buffer[:] = value
            yield buffer

    first_pair, second_pair = pairs_of(generate_frames())
    assert [first_pair.first.max(), first_pair.second.max(), second_pair.second.max()] == [0, 1, 2]
    assert second_pair.first is first_pair.second


@pytest.mark.parametrize(("frames", "cause"), [([], "two frames"), ([RGB], "two frames"), ([RGB, RGB[1:]], "frame 1")])
def test_invalid_streams_are_rejected(frames, cause):
    with pytest.raises(SoluneError, match=cause):
        list(pairs_of(frames))
