import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from solune.errors import SoluneError
from solune.formats import pixels, video_reader
from solune.formats.video_reader import Video
from tests.footage.samples import make_moving_frames, make_noise, write_video


def enable_open_gop(stream):
    stream.codec_context.options = {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}


def disable_x265_logging(stream):
    stream.codec_context.options = {"x265-params": "log-level=none:pools=none:frame-threads=1"}


WRITE_OPTIONS = {
    "a.mp4": {},
    "index first.mp4": {"movflags": "faststart"},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "open groups.mp4": {"prepare": enable_open_gop},
    "hevc.mov": {"codec": "libx265", "prepare": disable_x265_logging},
    "a.mkv": {},
    "a.webm": {"codec": "libvpx"},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "a.ts": {},
    "a.flv": {},
    "a.mpg": {"codec": "mpeg2video"},
    "a.h264": {},
}


def read_all_frames(path):
    video = Video(path)
    return np.stack(list(video.read(range(len(video)))))


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(float) - expected).mean()


@pytest.mark.parametrize("name", WRITE_OPTIONS)
def test_frame_count_and_random_access_match_sequential_decoding(tmp_path, name):
    path = write_video(tmp_path / name, make_moving_frames(18), **WRITE_OPTIONS[name])
    video, frames = Video(path), read_all_frames(path)
    assert len(video) == 18 and video.frame_rate == 25
    assert compute_mean_error(frames, make_moving_frames(18)) < 4
    for index in range(17):
        np.testing.assert_array_equal(list(video.read(range(index, 18, 7))), frames[index::7])


@pytest.mark.parametrize("name", [name for name in WRITE_OPTIONS if not name.endswith((".mpg", ".h264"))])
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.9])
def test_truncated_video_is_rejected_on_open(tmp_path, capfd, name, fraction):
    path = write_video(tmp_path / name, make_noise((18, 64, 128, 3)), **WRITE_OPTIONS[name])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(SoluneError, match=f"{name}: .*(truncated|damaged)"):
        Video(path)
    assert not capfd.readouterr().err


def test_truncation_at_packet_boundary_is_detected(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_moving_frames(12), movflags="faststart")
    with av.open(path) as container:
        position = [packet.pos for packet in container.demux()][10]
    path.write_bytes(path.read_bytes()[:position])
    with pytest.raises(SoluneError, match="truncated"):
        Video(path)


def test_corrupt_packet_is_not_concealed(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_noise((12, 64, 64, 3)))
    with av.open(path) as container:
        packet = list(container.demux())[5]
    data = bytearray(path.read_bytes())
    data[packet.pos + packet.size // 4 : packet.pos + packet.size] = bytes(packet.size - packet.size // 4)
    path.write_bytes(data)
    with pytest.raises(SoluneError, match="damaged"):
        read_all_frames(path)


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, quarter_turns, mirrored):
    unrotated = read_all_frames(write_video(tmp_path / "plain.mp4", make_moving_frames(2)))
    path = write_video(
        tmp_path / "a.mp4",
        make_moving_frames(2),
        prepare=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=mirrored),
    )
    expected = np.rot90(unrotated, quarter_turns, axes=(1, 2))
    np.testing.assert_array_equal(read_all_frames(path), expected[:, :, ::-1] if mirrored else expected)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
def test_color_matrix_and_range_are_applied(tmp_path, full_range, matrix, red, blue):
    color = np.array([0.8, 0.1, 0.3])
    luma = color @ [red, 1 - red - blue, blue]
    yuv = np.array([luma, (color[2] - luma) / (2 - 2 * blue), (color[0] - luma) / (2 - 2 * red)])
    yuv = yuv * 255 + [0, 128, 128] if full_range else yuv * [219, 224, 224] + [16, 128, 128]
    planes = np.tile(yuv.round().astype(np.uint8)[:, None, None], (2, 1, 16, 16))

    def set_color_tags(stream):
        stream.codec_context.width = stream.codec_context.height = 16
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 2 if full_range else 1

    path = write_video(tmp_path / "a.mkv", planes, "ffv1", "yuv444p", "yuv444p", prepare=set_color_tags)
    np.testing.assert_allclose(read_all_frames(path)[0, 8, 8], color * 255, atol=2)


def test_high_bit_depth_is_preserved(tmp_path):
    gray = make_noise((3, 15, 17), np.uint16) >> 4
    path = write_video(tmp_path / "gray.mkv", gray, "ffv1", "gray16le", "gray16le")
    np.testing.assert_array_equal(read_all_frames(path), gray, strict=True)
    color = read_all_frames(write_video(tmp_path / "hdr.mp4", make_moving_frames(3), pixels="yuv420p10le"))
    assert color.dtype == np.uint16 and compute_mean_error(color / 257, make_moving_frames(3)) < 4


def test_variable_rate_gives_each_frame_once_at_the_mean_rate(tmp_path):
    path = write_video(tmp_path / "a.mkv", make_moving_frames(6), times=[0, 1, 2, 7, 8, 20])
    assert compute_mean_error(read_all_frames(path), make_moving_frames(6)) < 4
    assert Video(path).frame_rate == Fraction(25 * 5, 20)


def test_frames_trimmed_away_by_an_edit_list_are_not_counted(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_moving_frames(14), times=range(-3, 11))
    frames = read_all_frames(path)
    assert compute_mean_error(frames, make_moving_frames(14)[3:]) < 4
    np.testing.assert_array_equal(list(Video(path).read(range(1, 4))), frames[1:4])


def test_gif(tmp_path):
    path, frames = tmp_path / "a.gif", [Image.fromarray(frame) for frame in make_moving_frames(4)]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=100)
    np.testing.assert_array_equal(read_all_frames(path), make_moving_frames(4))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SoluneError, match="truncated"):
        Video(path)


def test_name_is_neither_url_nor_pattern(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", make_moving_frames(3)).rename(tmp_path / "take:1 %d é.MP4")
    monkeypatch.chdir(tmp_path)
    assert len(Video(next(tmp_path.iterdir()).relative_to(tmp_path))) == 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_size_limit(tmp_path, monkeypatch, name):
    path = write_video(tmp_path / name, make_moving_frames(2))
    for module in (pixels, video_reader):
        monkeypatch.setattr(module, "MAX_PIXELS", 1000)
    with pytest.raises(SoluneError, match="over the limit"):
        Video(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize("clock_restarts", [False, True])
@pytest.mark.parametrize("part", ["part.ts", "part.m2ts"])
def test_concatenated_transport_stream_segments_are_accepted(tmp_path, codec, clock_restarts, part):
    concatenated = b""
    for start, stop in [(0, 7), (7, 11), (11, 17)]:
        times = None if clock_restarts else range(start + 2, stop + 2)
        concatenated += write_video(
            tmp_path / part, make_moving_frames(17)[start:stop], codec, times=times
        ).read_bytes()
    (tmp_path / "a.ts").write_bytes(concatenated)
    video, frames = Video(tmp_path / "a.ts"), read_all_frames(tmp_path / "a.ts")
    assert (
        video.frame_rate == 25
        and max(map(compute_mean_error, frames, make_moving_frames(17))) < 4
        and len(frames) == 17
    )
    for index in range(5, 13):
        np.testing.assert_array_equal(next(video.read(range(index, 17))), frames[index])


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_lost_transport_packets_are_rejected(tmp_path, codec):
    path = write_video(tmp_path / "a.ts", make_noise((12, 64, 64, 3)), codec)
    content = path.read_bytes()
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux() if packet.size]
    for position in positions[1:-1]:
        path.write_bytes(content[: position + 188] + content[position + 3 * 188 :])
        with pytest.raises(SoluneError, match="damaged"):
            read_all_frames(path)


@pytest.mark.parametrize(("matrix", "name"), [(8, "YCgCo"), (14, "ICtCp")])
def test_unsupported_color_model_has_working_conversion_hint(tmp_path, matrix, name):
    def set_color_tags(stream):
        stream.codec_context.height, stream.codec_context.colorspace = 16, matrix

    path = write_video(tmp_path / "a.mkv", make_noise((2, 24, 16)), "ffv1", source="yuv420p", prepare=set_color_tags)
    with pytest.raises(SoluneError, match=rf"color model \({name}\) is unsupported; .*extractplanes=y"):
        Video(path)

    with av.open(path) as source, av.open(tmp_path / "b.mkv", "w") as target:
        graph = av.filter.Graph()
        filters = graph.add_buffer(template=source.streams.video[0]), graph.add("extractplanes", "y")
        graph.link_nodes(*filters, graph.add("buffersink")).configure()
        stream = target.add_stream("ffv1", 25, height=16, width=16, pix_fmt="gray")
        set_color_tags(stream)
        for frame in source.decode():
            graph.push(frame)
            target.mux(stream.encode(graph.pull()))
        target.mux(stream.encode())
    np.testing.assert_array_equal(read_all_frames(tmp_path / "b.mkv"), make_noise((2, 24, 16))[:, :16])


def test_unknown_codec_is_unsupported(tmp_path):
    path = write_video(tmp_path / "a.avi", make_moving_frames(3), "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"ZZZZ"))
    with pytest.raises(SoluneError, match="codec is unsupported; convert"):
        Video(path)


def test_shape_in_video_alpha_is_visible(tmp_path):
    frames = np.zeros((2, 16, 16, 4), np.uint8)
    frames[:, :8, :, 3] = 255
    path = write_video(tmp_path / "a.mov", frames, "qtrle", "argb", "rgba")
    assert read_all_frames(path)[1, :, 0, 0].tolist() == [0] * 8 + [128] * 8


def write_cine(path, frames, compression=0, mosaic=False, bits=0, rate=5000, decimation=1, times=None):
    """Write a Phantom file: three headers, the frame offsets, and each frame either packed or bottom row first."""
    count, height, width = frames.shape
    bitmap = struct.pack("<IiiHHI20x", 40, width, height, 1, 8 * frames.itemsize, compression)
    setup = bytearray(10400)
    struct.pack_into("<2sH", setup, 140, b"ST", len(setup))
    struct.pack_into("<I", setup, 768, rate)
    struct.pack_into("<f", setup, 10388, decimation)
    struct.pack_into("<I", setup, 808, 3 * mosaic)
    struct.pack_into("<I", setup, 896, bits)
    if times is not None:  # after another tagged block, which the reader must skip
        raw_timestamps = (1_700_000_000 << 32) + np.round(np.array(times) * 2**32).astype("<i8")
        setup += struct.pack("<IHH4xIHH", 12, 1003, 1, 8 + raw_timestamps.nbytes, 1002, 0) + raw_timestamps.tobytes()
    table_offset = 44 + len(bitmap) + len(setup)
    header = struct.pack("<2sHHHiIiIIII8x", b"CI", 44, 2 * mosaic, 1, 0, count, 0, count, 44, 84, table_offset)
    stored = frames[:, ::-1]
    if compression:
        stored = np.packbits(((frames[..., None] >> np.arange(bits)[::-1]) & 1).reshape(count, -1), axis=1)
    images = [struct.pack("<II", 8, frame.nbytes) + frame.tobytes() for frame in stored]
    offsets = table_offset + 8 * count + len(images[0]) * np.arange(count, dtype="<i8")
    path.write_bytes(b"".join([header, bitmap, setup, offsets.tobytes(), *images]))
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_phantom_cine(tmp_path, dtype):
    frames = make_noise((6, 16, 32), dtype)
    path = write_cine(tmp_path / "a.cine", frames)
    video = Video(path)
    assert video.frame_rate == 5000
    np.testing.assert_array_equal(read_all_frames(path), frames, strict=True)
    np.testing.assert_array_equal(list(video.read(range(4, 6))), frames[4:])

    color = read_all_frames(write_cine(tmp_path / "raw.cine", np.full_like(frames, 200), mosaic=True))
    assert color.dtype == dtype and color[0, 8, 8].tolist() == [200] * 3


@pytest.mark.parametrize("missing", [1, 16 * 32 + 8, 2000])
def test_truncated_cine_is_rejected(tmp_path, missing):
    path = write_cine(tmp_path / "a.cine", make_noise((6, 16, 32)))
    path.write_bytes(path.read_bytes()[:-missing])
    with pytest.raises(SoluneError, match="truncated"):
        Video(path)


def test_packed_cine_is_read_with_10_bits_and_unsupported_with_12(tmp_path):
    frames = make_noise((2, 16, 32), np.uint16) >> 6
    path = write_cine(tmp_path / "a.cine", frames, compression=256, bits=10)
    np.testing.assert_array_equal(read_all_frames(path) >> 6, frames)
    for compression in (256, 1024):
        with pytest.raises(SoluneError, match="12-bit pixels is unsupported; save"):
            Video(write_cine(path, frames, compression, bits=12))
