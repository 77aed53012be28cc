import numpy as np
import pytest

from solune.errors import SoluneError
from solune.formats.arrays import contains_frames, open_stack
from solune.formats.images import read_image
from tests.footage.samples import make_noise


def save_array(directory, array):
    np.save(directory / "a.npy", array)
    return directory / "a.npy"


def read_frames(path, *arguments, **options):
    stack = open_stack(path, *arguments, **options)
    return np.stack(list(stack.read(range(len(stack)))))


@pytest.mark.parametrize("count", [2, 3, 4, 50])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4"])
def test_stack_round_trip_in_every_layout(tmp_path, count, dtype):
    color = make_noise((count, 20, 24, 3)).astype(dtype)
    gray = color[..., 0]
    for stored, expected in [(gray, gray), (color, color), (color.transpose(0, 3, 1, 2), color), (gray[:, None], gray)]:
        np.testing.assert_array_equal(read_frames(save_array(tmp_path, stored)), expected)
    np.testing.assert_array_equal(read_frames(save_array(tmp_path, np.asfortranarray(gray))), gray)


@pytest.mark.parametrize("shape", [(20, 24), (20, 24, 3)])
def test_single_image_round_trip(tmp_path, shape):
    np.testing.assert_array_equal(read_image(save_array(tmp_path, make_noise(shape))), make_noise(shape))


@pytest.mark.parametrize("shape", [(20, 24, 6), (24, 24, 20)])
def test_trailing_time_axis_requires_option(tmp_path, shape):
    path = save_array(tmp_path, make_noise(shape))
    with pytest.raises(SoluneError, match="`time_axis=0` or `time_axis=2`"):
        open_stack(path)
    np.testing.assert_array_equal(read_frames(path, "2"), make_noise(shape).transpose(2, 0, 1))


def test_three_planes_among_other_files_require_option(tmp_path):
    path = save_array(tmp_path, make_noise((3, 20, 24)))
    with pytest.raises(SoluneError, match="three frames or three colors"):
        open_stack(path, is_only_input=False)
    assert len(open_stack(path, "0", is_only_input=False)) == 3


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((20, 24, 2)), "flow"),
        (np.zeros(100), "unsupported"),
        (np.zeros((5, 20, 24), complex), "unsupported"),
        (np.zeros((5, 20, 24), object), "unsupported"),
    ],
)
def test_non_frame_arrays_are_rejected_on_open_and_skipped_in_search(tmp_path, array, cause):
    with pytest.raises(SoluneError, match=cause):
        open_stack(save_array(tmp_path, array))
    assert not contains_frames(tmp_path / "a.npy")


def test_search_skips_tables_but_not_damaged_files(tmp_path):
    assert not contains_frames(save_array(tmp_path, np.eye(3)))
    path = save_array(tmp_path, make_noise((5, 20, 24)))
    path.write_bytes(path.read_bytes()[:-10])
    assert contains_frames(path)
    with pytest.raises(SoluneError, match="truncated"):
        open_stack(path)
