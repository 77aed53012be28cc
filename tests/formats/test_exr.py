import numpy as np
import OpenEXR
import pytest

from solune import SoluneError, read_flow, write_flow
from solune.formats.calibration import read_calibration
from solune.formats.exr import has_asinh_scale, to_linear
from solune.formats.images import read_image
from solune.formats.provenance import written_by_solune
from tests.footage.samples import make_noise

LIGHT = make_noise((12, 16, 3)).astype(np.float32) / 64


def write_exr(path, channels, **header):
    OpenEXR.File(header, {name: np.ascontiguousarray(values) for name, values in channels.items()}).write(str(path))
    return path


def read_linear(path):
    assert has_asinh_scale(path)
    return to_linear(read_image(path))


def make_color_channels(layer, values=LIGHT):
    return {layer + letter: values[..., index] for index, letter in enumerate("RGB")}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("layer", ["", "ViewLayer.Combined."])
def test_main_image_is_selected_among_layers(tmp_path, dtype, layer):
    channels = (
        make_color_channels(layer, LIGHT.astype(dtype))
        | make_color_channels("Albedo.", 0 * LIGHT)
        | {"Z": LIGHT[..., 0]}
    )
    np.testing.assert_allclose(read_linear(write_exr(tmp_path / "a.exr", channels)), LIGHT, rtol=1e-5)


def test_light_is_compressed_and_data_channel_is_unchanged(tmp_path):
    values = np.array([[0, 1, 1000]], np.float32)
    black, white, highlight = read_image(write_exr(tmp_path / "a.exr", {"Y": values}))[0]
    assert black == 0 and white > highlight / 3
    np.testing.assert_array_equal(read_image(write_exr(tmp_path / "a.exr", {"Z": values})), values)
    assert not has_asinh_scale(tmp_path / "a.exr")


@pytest.mark.parametrize(("left", "top"), [(3, 2), (-4, -1), (18, 9)])
def test_data_window_is_copied_into_display_window(tmp_path, left, top):
    corners = np.array([[left, top], [left + 15, top + 11], [0, 0], [23, 15]], np.int32)
    path = write_exr(
        tmp_path / "a.exr", make_color_channels(""), dataWindow=tuple(corners[:2]), displayWindow=tuple(corners[2:])
    )
    canvas = np.zeros((60, 60, 3))
    canvas[10 + top : 22 + top, 10 + left : 26 + left] = LIGHT
    np.testing.assert_allclose(read_linear(path), canvas[10:26, 10:34], rtol=1e-5)


def test_black_shape_in_alpha_is_visible(tmp_path):
    alpha = np.float32(LIGHT[..., 0] > 2)
    frame = read_image(write_exr(tmp_path / "a.exr", make_color_channels("", 0 * LIGHT) | {"A": alpha}))
    np.testing.assert_array_equal(frame[..., 0] == 0, alpha == 1)


@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.99])
def test_truncated_file_is_rejected(tmp_path, fraction):
    path = write_exr(tmp_path / "a.exr", make_color_channels(""))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(SoluneError, match="truncated"):
        read_image(path)


def test_vectors_are_stored_for_both_conventions(tmp_path):
    write_flow(tmp_path / "a.exr", [[[3, -2]]])
    channels = OpenEXR.File(str(tmp_path / "a.exr"), separate_channels=True).channels()
    stored = {name: channel.pixels.item() for name, channel in channels.items()}
    assert stored == {"R": 3, "G": -2, "B": 0, "forward.u": 3, "forward.v": 2}
    assert written_by_solune(tmp_path / "a.exr")


def test_red_and_green_are_flow_but_rgb_image_is_not(tmp_path):
    path = write_exr(tmp_path / "a.exr", {"R": LIGHT[..., 0], "G": LIGHT[..., 1]})
    np.testing.assert_array_equal(read_flow(path), LIGHT[..., :2])
    with pytest.raises(SoluneError, match="no motion vectors"):
        read_flow(write_exr(tmp_path / "a.exr", make_color_channels("")))


def make_channels(**values_by_name):
    return {name.replace("_", "."): np.full((2, 3), value, np.float32) for name, value in values_by_name.items()}


@pytest.mark.parametrize(
    ("channels", "header"),
    [
        (make_channels(forward_left_u=3, forward_left_v=2), {}),
        (make_channels(forward_right_u=3, forward_right_v=2), {}),
        (make_channels(forward_left_u=3, forward_left_v=2, forward_right_u=9, forward_right_v=9), {}),
        (make_channels(forward_a_u=9, forward_a_v=9, forward_b_u=3, forward_b_v=2), {"multiView": ["b", "a"]}),
        (make_channels(Layer_Vector_X=9, Layer_Vector_Y=9, Layer_Vector_Z=-3, Layer_Vector_W=-2, R=9, G=9), {}),
        (make_channels(Layer_Vector_L_Z=-3, Layer_Vector_L_W=-2, Layer_Vector_R_Z=9), {"multiView": ["L", "R"]}),
        (make_channels(Vector_R=9, Vector_G=9, Vector_B=-3, Vector_A=-2), {}),
    ],
)
def test_view_and_blender_vectors_point_right_and_down(tmp_path, channels, header):
    assert read_flow(write_exr(tmp_path / "a.exr", channels, **header))[0, 0].tolist() == [3, -2]


def test_vectors_in_several_layers_are_ambiguous(tmp_path):
    channels = make_channels(A_Vector_Z=1, A_Vector_W=1, B_Vector_Z=2, B_Vector_W=2)
    with pytest.raises(SoluneError, match=r"several layers \(A\.Vector\.Z, B\.Vector\.Z\)"):
        read_flow(write_exr(tmp_path / "a.exr", channels))


def test_image_of_the_default_view_is_read(tmp_path):
    channels = make_color_channels("Layer.Combined.left.") | make_color_channels("Layer.Combined.right.", 0 * LIGHT)
    path = write_exr(tmp_path / "a.exr", channels, multiView=["left", "right"])
    np.testing.assert_allclose(read_linear(path), LIGHT, rtol=1e-5)


def test_pixel_aspect_ratio_is_width_over_height(tmp_path):
    path = write_exr(tmp_path / "a.exr", make_color_channels(""), pixelAspectRatio=2.0)
    assert read_calibration([path] * 2).aspect == 2
