import cv2
import numpy as np
import pytest

from solune.footage.scene_cuts import is_scene_cut


def make_texture(seed):
    return cv2.GaussianBlur(np.random.default_rng(seed).random((96, 96), np.float32), (0, 0), 1)


@pytest.mark.parametrize(("seed", "expected"), [(0, False), (1, True)])
def test_flow_distinguishes_a_large_rotation_from_a_cut(seed, expected):
    rows, columns = np.indices((96, 96))
    half_turn = np.dstack([95 - 2 * columns, 95 - 2 * rows])
    second = make_texture(seed)[::-1, ::-1]
    assert is_scene_cut(make_texture(0), second)
    assert is_scene_cut(make_texture(0), second, half_turn) is expected


def test_blank_frame_is_not_a_cut():
    assert not is_scene_cut(make_texture(0), np.zeros((96, 96)))
