import struct

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from solune import SoluneError, read_flow, write_flow
from solune.formats.flow import SUFFIXES

FLOW = np.array([[[1, -2], [0.5, 300], [np.nan, np.nan]], [[-512, 511], [0, 0], [7, 8]]], np.float32)
flows = arrays(
    np.float32,
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(2)),
    elements=st.floats(-512, 511.5, width=32) | st.sampled_from([np.nan, np.inf]),
)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".NPY"])
@given(flow=flows, order=st.sampled_from("CF"))
def test_round_trip(tmp_path, suffix, flow, order):
    input_flow = flow.copy(order)
    write_flow(tmp_path / f"a{suffix}", input_flow)
    actual = read_flow(tmp_path / f"a{suffix}")
    expected = np.where(np.isfinite(flow).all(-1, keepdims=True), flow, np.nan)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1 / 128 if suffix == ".png" else 0, strict=True)
    np.testing.assert_array_equal(input_flow, flow)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(fraction=st.floats(0, 0.8))
def test_truncated_file_is_rejected(tmp_path, suffix, fraction):
    path = tmp_path / f"cut{suffix}"
    write_flow(path, FLOW)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(SoluneError, match=f"cut{suffix}"):
        read_flow(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(offset=st.integers(0, 127), value=st.integers(0, 255))
def test_changed_header_byte_gives_flow_or_a_clear_error(tmp_path, suffix, offset, value):
    path = tmp_path / f"bad{suffix}"
    write_flow(path, FLOW)
    data = bytearray(path.read_bytes())
    data[offset % len(data)] = value
    path.write_bytes(data)
    try:
        assert read_flow(path).shape == FLOW.shape
    except SoluneError as error:
        assert path.name in str(error)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".txt"])
def test_missing_and_non_flow_files_are_rejected(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(SoluneError, match="no such file"):
        read_flow(path)
    path.write_text("These notes are long enough to hold any header.")
    with pytest.raises(SoluneError, match=path.name):
        read_flow(path)


def test_flo_agrees_with_opencv(tmp_path):
    write_flow(tmp_path / "a.flo", FLOW)
    np.testing.assert_array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), np.nan_to_num(FLOW, nan=1e10))


def test_kitti_layout(tmp_path):
    write_flow(tmp_path / "a.png", FLOW)
    rgb = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED)[..., ::-1]
    assert rgb[0].tolist() == [[32832, 32640, 1], [32800, 51968, 1], [0, 0, 0]]


@pytest.mark.parametrize("value", [511.995, 512, -512.01, 1e6])
def test_kitti_rejects_out_of_range_flow(tmp_path, value):
    with pytest.raises(SoluneError, match=r"a\.png.*511\.98"):
        write_flow(tmp_path / "a.png", [[[0, value]]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_color_image_is_not_kitti_flow(tmp_path, dtype):
    cv2.imwrite(str(tmp_path / "a.png"), np.arange(48, dtype=dtype).reshape(4, 4, 3))
    with pytest.raises(SoluneError, match="not KITTI flow"):
        read_flow(tmp_path / "a.png")


@pytest.mark.parametrize(("scale", "dtype"), [(b"-1.0", "<f4"), (b"1", ">f4")])
def test_pfm_starts_with_the_bottom_row(tmp_path, scale, dtype):
    (tmp_path / "a.pfm").write_bytes(b"PF\n1 2\n" + scale + b"\n" + np.array([3, 4, 0, 1, 2, 0], dtype).tobytes())
    assert read_flow(tmp_path / "a.pfm").tolist() == [[[1, 2]], [[3, 4]]]


def test_one_channel_pfm_is_not_flow(tmp_path):
    (tmp_path / "a.pfm").write_bytes(b"Pf\n1 1\n-1\n\0\0\0\0")
    with pytest.raises(SoluneError, match="one channel"):
        read_flow(tmp_path / "a.pfm")


def test_half_precision_flo5(tmp_path):
    with h5py.File(tmp_path / "a.flo5", "w") as file:
        file["flow"] = FLOW.astype(np.float16)
    np.testing.assert_array_equal(read_flow(tmp_path / "a.flo5"), FLOW, strict=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_oversized_header_is_rejected(tmp_path, suffix):
    path, side = tmp_path / f"huge{suffix}", 10**6
    if suffix == ".flo5":
        with h5py.File(path, "w") as file:
            file.create_dataset("flow", (side, side, 2), "f4", chunks=True)
    elif suffix == ".exr":
        write_flow(path, FLOW)
        window = struct.pack("<4i", 0, 0, 2, 1)
        path.write_bytes(path.read_bytes().replace(window, struct.pack("<4i", 0, 0, side, side)))
    elif suffix == ".npy":
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (side, side, 2)}
            )
    else:
        headers = {
            ".flo": struct.pack("<4sii", b"PIEH", side, side),
            ".pfm": b"PF\n%d %d\n-1\n" % (side, side),
            ".png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIBB", side, side, 16, 2),
        }
        path.write_bytes(headers[suffix] + bytes(64))
    with pytest.raises(SoluneError, match=path.name):
        read_flow(path)


def test_pickled_npy_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", FLOW.astype(object))
    with pytest.raises(SoluneError, match=r"a\.npy"):
        read_flow(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(2, 4, 5), (4, 5), (0, 5, 2), (1, 4, 5, 2)])
def test_wrong_shape_is_not_written(tmp_path, shape):
    with pytest.raises(SoluneError, match="H×W×2"):
        write_flow(tmp_path / "a.flo", np.zeros(shape))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_masked_flow_is_stored_as_unknown(tmp_path, suffix):
    write_flow(tmp_path / f"a{suffix}", np.ma.MaskedArray(np.nan_to_num(FLOW), np.isnan(FLOW)))
    np.testing.assert_array_equal(read_flow(tmp_path / f"a{suffix}"), FLOW, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_tensor_is_written_in_any_layout(tmp_path, dtype):
    torch = pytest.importorskip("torch")
    flow = np.arange(30).reshape(3, 5, 2)
    channels_last = torch.tensor(flow, dtype=getattr(torch, dtype), requires_grad=True) * 1
    for tensor in (
        channels_last,
        channels_last[None],
        channels_last.permute(2, 0, 1),
        channels_last.permute(2, 0, 1)[None],
    ):
        write_flow(tmp_path / "a.flo", tensor)
        np.testing.assert_array_equal(read_flow(tmp_path / "a.flo"), flow)
    write_flow(
        tmp_path / "a.flo", channels_last[:, :2].permute(2, 0, 1)[None]
    )  # a batch is channels first, however narrow
    np.testing.assert_array_equal(read_flow(tmp_path / "a.flo"), flow[:, :2])
    with pytest.raises(SoluneError, match=r"one flow.*\(2, 2, 3, 5\)"):
        write_flow(tmp_path / "a.flo", torch.zeros(2, 2, 3, 5))
