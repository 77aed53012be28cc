import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.footage import (
    apply_mask,
    compute_intensity_range,
    load_frame,
    missing_pixels,
    normalize_intensity,
    pairs_of,
)
from tests.inference.synthetic import add_noise, render_particles

FILL_VALUES = [np.nan, np.inf, -np.inf, -9999, -32768, 1e20, -1e20, 9.96921e36, np.finfo(np.float32).min]


@given(
    st.tuples(st.integers(2, 40), st.integers(2, 40)),
    st.sampled_from([(), (3,)]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from(FILL_VALUES),
    st.floats(0.05, 0.95),
)
def test_missing_pixel_values_do_not_affect_normalization(size, channels, dtype, fill, fraction):
    rng = np.random.default_rng(0)
    clean, holes = rng.uniform(5, 6, (*size, *channels)).astype(dtype), rng.random(size) < fraction
    holes[0, :2] = True, False
    filled, masked = clean.copy(), apply_mask(clean, holes)
    filled[holes] = fill
    np.testing.assert_array_equal(missing_pixels(load_frame(filled)), holes)
    limits = compute_intensity_range(filled, filled)
    assert limits == compute_intensity_range(masked, masked) and 5 <= limits[0] <= 6
    normalized = normalize_intensity(filled, limits)
    assert type(normalized) is np.ndarray and 0 <= normalized.min() <= normalized.max() <= 1
    np.testing.assert_array_equal(normalized, normalize_intensity(masked, limits))
    np.testing.assert_array_equal(normalized[~holes], normalize_intensity(clean, limits)[~holes])


def test_inpainting_constant_frame_creates_no_edge():
    frame = np.full((33, 47), 7.0)
    frame[:, :30] = np.nan
    np.testing.assert_allclose(normalize_intensity(frame, (0, 10)), 0.7, atol=1e-5)


def test_in_integers_minus_9999_is_a_fill_value_only_as_the_lowest():
    assert missing_pixels(np.array([[-9999, 0, 5]], np.int16)).tolist() == [[True, False, False]]
    assert missing_pixels(np.array([[-9999, -32768, 5]], np.int16)) is None


@pytest.mark.parametrize(
    ("fill", "dtype"), [(-999, "i2"), (-32768, "i2"), (-(2**31), "i4"), (-999, "f4"), (-9999.9, "f4"), (-999.9, "f8")]
)
def test_other_fill_values_count_only_far_below_the_data(fill, dtype):
    assert missing_pixels(np.array([[fill, 0, 70]], dtype)).tolist() == [[True, False, False]]
    assert missing_pixels(np.array([[fill, fill * 0.9, 70]], dtype)) is None
    assert missing_pixels(np.array([[fill, 70, 70]], dtype)) is None


@pytest.mark.parametrize(("value", "dtype"), [(0, "u2"), (65535, "u2"), (0, "f4"), (1e9, "f4"), (-5e6, "i4")])
@pytest.mark.parametrize("columns", [8, 60])
def test_distant_plateau_does_not_compress_range(value, dtype, columns):
    frame = np.tile(np.linspace(30000, 30100, 80)[:, None], 80).astype(dtype)
    frame[:, :columns] = value
    normalized = normalize_intensity(frame, compute_intensity_range(frame, frame))
    signal, plateau = normalized[:, columns:], normalized[0, 0, 0]
    assert np.ptp(signal) > 0.3
    assert np.abs(signal - plateau).min() > 0.3


def test_saturated_object_is_distinct_from_noise():
    frame = add_noise(np.full((80, 80), 100.0), 3).astype(np.uint16)
    frame[20:40, 20:40] = 65535
    normalized = normalize_intensity(frame, compute_intensity_range(frame, frame))
    assert normalized[30, 30, 0] == 1 and normalized[50:].max() < 0.4


def test_mask_is_preserved_by_transpose_and_stream():
    frame = np.ma.MaskedArray(np.ones((3, 6, 8), ">u2"))
    frame[1, 2, 5] = np.ma.masked
    (pair,) = pairs_of([frame, frame])
    assert pair.first.shape == (6, 8, 3) and np.argwhere(missing_pixels(pair.first)).tolist() == [[2, 5]]


@pytest.mark.parametrize("sign", [1, -1])
def test_sparse_particles_set_range_and_hot_pixels_do_not(sign):
    frames = add_noise(5000 + sign * 150 * render_particles(384, 4, (3, -2), sigma=1.2), 5).astype(np.uint16)
    frames[:, 100, 100:140] = 30000
    low, high = compute_intensity_range(*frames)
    assert 140 < high - low < 200
