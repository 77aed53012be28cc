import numpy as np
import pytest
import tifffile

from solune.errors import SoluneError
from solune.footage import open_footage
from solune.formats.calibration import read_calibration
from solune.formats.containers import open_clips
from solune.formats.tiff_writer import build_stack_metadata
from tests.footage.samples import make_noise
from tests.formats.calibration.helpers import read_clip_calibration

FRAMES = make_noise((6, 8, 10))


def format_document(body, uuid=None):
    attribute = f'UUID="urn:uuid:{uuid}"' if uuid else ""
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {attribute}>{body}</OME>'


def format_image(name, children, time_count=3, channel_count=1, size=0.5, interval=2):
    return (
        f'<Image ID="Image:{name}"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="10" SizeY="8" SizeZ="1" '
        f'SizeC="{channel_count}" SizeT="{time_count}" PhysicalSizeX="{size}" PhysicalSizeY="{size}" '
        f'PhysicalSizeZ="{size}" TimeIncrement="{interval}">{"".join(children)}</Pixels></Image>'
    )


def format_tiff_data(stem, page=0, count=1, time=0, channel=0):
    return (
        f'<TiffData IFD="{page}" PlaneCount="{count}" FirstT="{time}" FirstC="{channel}">'
        f'<UUID FileName="{stem}.ome.tif">urn:uuid:{stem}</UUID></TiffData>'
    )


def write_member(directory, stem, pixels, body, has_uuid=True):
    path, description = directory / f"{stem}.ome.tif", format_document(body, has_uuid and stem)
    tifffile.imwrite(path, pixels, description=description, metadata=None, photometric="minisblack", ome=False)
    return path


def write_companion(directory, body):
    """Write a companion file, and return the XML that refers to it."""
    (directory / "set.companion.ome").write_text(format_document(body, "set"))
    return '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'


def test_plane_times_take_precedence_over_the_increment(tmp_path):
    metadata = {"axes": "TCYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}
    metadata |= {"TimeIncrement": 1, "TimeIncrementUnit": "min"}
    pixels, planes = FRAMES.reshape(3, 2, 8, 10), {"Plane": {"DeltaT": [0, 1, 60, 63, 120, 122]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata=metadata)
    tifffile.imwrite(tmp_path / "b.ome.tif", pixels, metadata=metadata | planes)
    calibration = read_clip_calibration(tmp_path / "a.ome.tif")
    assert (calibration.pixel_size, calibration.times.tolist()) == ((5e-7, 2.5e-7), [0, 60, 120])
    assert read_clip_calibration(tmp_path / "b.ome.tif", 1).times.tolist() == [0, 62, 121]


def test_each_image_of_a_file_has_its_own_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for size in (1, 2):
            file.write(FRAMES[:2], metadata={"axes": "TYX", "PhysicalSizeX": size, "PhysicalSizeY": size})
    calibration = read_clip_calibration(tmp_path / "a.ome.tif", 1)
    assert (calibration.pixel_size, calibration.times) == ((2e-6, 2e-6), None)


@pytest.mark.parametrize("variant", ["complete", "sibling missing", "renamed", "no uuid", "companion"])
def test_file_of_a_set_has_its_own_image(tmp_path, variant):
    body = format_image(0, [format_tiff_data("a", count=3)], size=1, interval=10)
    body += format_image(1, [format_tiff_data("b", count=3)], size=0.25)
    body = write_companion(tmp_path, body) if variant == "companion" else body
    if variant != "sibling missing":
        write_member(tmp_path, "a", FRAMES[:3], body)
    path = write_member(tmp_path, "b", FRAMES[3:], body, has_uuid=variant != "no uuid")
    (stack,) = open_clips(path.replace(tmp_path / "a.ome.tif") if variant == "renamed" else path)
    np.testing.assert_array_equal(list(stack.read(range(3))), FRAMES[3:])
    calibration = read_calibration(stack)
    assert (calibration.pixel_size, calibration.times.tolist()) == ((2.5e-7, 2.5e-7), [0, 2, 4])
    assert build_stack_metadata(stack, range(3)).ome["PhysicalSizeZ"] == "0.25"


def test_companion_defines_the_channels_of_a_stack(tmp_path):
    pointer = write_companion(tmp_path, format_image(0, [format_tiff_data("a", count=6)], channel_count=2))
    path = write_member(tmp_path, "a", FRAMES, pointer)
    np.testing.assert_array_equal(list(open_clips(path)[1].read(range(3))), FRAMES[1::2])
    with pytest.raises(SoluneError, match="companion file without pixels"):
        open_clips(tmp_path / "set.companion.ome")
    write_companion(tmp_path, format_image(0, [format_tiff_data("other", count=6)]))
    with pytest.raises(SoluneError, match="describes other files"):
        open_clips(path)
    (tmp_path / "set.companion.ome").unlink()
    with pytest.raises(SoluneError, match=r"set\.companion\.ome, which is missing"):
        open_clips(path)


def test_set_with_one_file_per_channel(tmp_path):
    children = [format_tiff_data(f"c{channel}", time, 1, time, channel) for time in range(3) for channel in range(2)]
    children += [f'<Plane TheT="{time}" TheC="1" TheZ="0" DeltaT="{time**2}"/>' for time in range(3)]
    path = write_member(tmp_path, "c1", FRAMES[:3], format_image(0, children, channel_count=2))
    assert read_clip_calibration(path).times.tolist() == [0, 1, 4]


@pytest.mark.parametrize("has_companion", [False, True])
def test_single_plane_files_are_ordered_and_timed_by_the_xml(tmp_path, has_companion):
    positions = {"f0": (2, 0), "f1": (0, 0), "f2": (1, 1), "f3": (1, 0), "f4": (0, 1), "f5": (2, 1)}
    children = [format_tiff_data(stem, 0, 1, *position) for stem, position in positions.items()]
    body = format_image(0, children, channel_count=2)
    body = write_companion(tmp_path, body) if has_companion else body
    for stem, frame in zip(positions, FRAMES, strict=True):
        write_member(tmp_path, stem, frame, body)
    first, second = (sequence.source for sequence in open_footage(tmp_path).sequences)
    assert [path.name[:2] for path in first + second] == ["f1", "f3", "f0", "f4", "f2", "f5"]
    calibration = read_calibration(second[::2])
    assert (calibration.pixel_size, calibration.times.tolist()) == ((5e-7, 5e-7), [0, 4])


def test_single_plane_file_without_its_companion_has_no_scales(tmp_path):
    path = write_member(tmp_path, "a", FRAMES[0], '<BinaryOnly MetadataFile="missing.ome"/>')
    assert read_calibration([path] * 2).pixel_size is None


def test_time_points_in_separate_multi_page_files_are_unsupported(tmp_path):
    body = format_image(0, [format_tiff_data(f"t{time}", count=2, time=time) for time in range(3)], channel_count=2)
    with pytest.raises(SoluneError, match="split among multi-page files is unsupported"):
        open_clips(write_member(tmp_path, "t0", FRAMES[:2], body))
