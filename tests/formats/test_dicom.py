import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from solune.errors import SoluneError
from solune.footage import open_footage, pairs_of
from solune.formats.containers import contains_frames, open_clips
from solune.formats.images import read_image, write_image
from tests.footage.samples import make_noise

FRAMES = make_noise((4, 16, 20), np.uint16) >> 4
ENCODERS = {
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k", bitspersample=12),
}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless, *ENCODERS]


def make_dataset(**attributes):
    result = Dataset()
    result.update(attributes)
    return result


def write_dicom(path, pixels, syntax=uid.ExplicitVRLittleEndian, model="MONOCHROME2", encode=None, **attributes):
    file = make_dataset(SOPClassUID=uid.UltrasoundMultiFrameImageStorage, SOPInstanceUID="1.2.3")
    file.set_pixel_data(pixels, model, 8 if pixels.itemsize == 1 else 12, generate_instance_uid=False)
    file.update(attributes)
    if syntax == uid.RLELossless:
        file.compress(syntax, generate_instance_uid=False)
    elif syntax.is_compressed:
        file.PixelData = encapsulate([bytes((encode or ENCODERS[syntax])(frame)) for frame in pixels])
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(path, enforce_file_format=True)
    return path


def read_frames(path, time_axis=None):
    return {clip.label: np.stack(list(clip.read(range(len(clip))))) for clip in open_clips(path, time_axis)}


@pytest.mark.parametrize("syntax", [*SYNTAXES, uid.DeflatedExplicitVRLittleEndian], ids=lambda syntax: syntax.keyword)
def test_multi_frame_round_trip_without_suffix(tmp_path, syntax):
    path = write_dicom(tmp_path / "IM0001", FRAMES, syntax, FrameTime=40)
    (clip,) = open_clips(path)
    assert contains_frames(path) and len(clip) == 4 and clip.frame_rate == 25
    np.testing.assert_array_equal(np.stack(list(clip.read(range(1, 4, 2)))), FRAMES[1::2], strict=True)


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.97])
@pytest.mark.filterwarnings("error")
def test_truncated_file_is_rejected_on_open(tmp_path, caplog, syntax, fraction):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, syntax)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    assert contains_frames(path)
    with pytest.raises(SoluneError, match=r"truncated|damaged"):
        open_clips(path)
    assert not caplog.text


def test_signed_values_in_lossless_jpeg(tmp_path):
    def encode_signed(frame):
        return ENCODERS[uid.JPEGLosslessSV1](frame.view(np.uint16) & 4095)

    signed = FRAMES.astype(np.int16) - 2048
    path = write_dicom(tmp_path / "a.dcm", signed, uid.JPEGLosslessSV1, encode=encode_signed)
    np.testing.assert_array_equal(read_frames(path)[""], signed)


def test_color_models_are_converted_to_display_values(tmp_path):
    red_in_ybr = np.full((2, 16, 16, 3), (76, 85, 255), np.uint8)
    path = write_dicom(tmp_path / "a.dcm", red_in_ybr, model="YBR_FULL")
    np.testing.assert_allclose(read_frames(path)[""][1, 8, 8], (255, 0, 0), atol=2)

    np.testing.assert_array_equal(read_image(write_dicom(path, FRAMES[0], model="MONOCHROME1")), 4095 - FRAMES[0])

    tables, palette = make_noise((3, 256), np.uint16), {}
    for color, table in zip(("Red", "Green", "Blue"), tables, strict=True):
        palette[f"{color}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{color}PaletteColorLookupTableData"] = table.tobytes()
    write_dicom(path, make_noise((16, 20)), model="PALETTE COLOR", **palette)
    np.testing.assert_array_equal(read_image(path), tables.T[make_noise((16, 20))] >> 8)


def test_padding_is_masked_and_values_are_rescaled(tmp_path):
    stored = np.array([[-2000, -1990, 0, 10]], np.int16)
    options = {"PixelPaddingValue": -2000, "RescaleSlope": 2, "RescaleIntercept": -1000}
    assert read_image(write_dicom(tmp_path / "a.dcm", stored, **options)).tolist() == [[None, -4980, -1000, -980]]
    write_dicom(tmp_path / "a.dcm", stored, PixelPaddingRangeLimit=-1900, **options)
    assert read_image(tmp_path / "a.dcm").tolist() == [[None, None, -1000, -980]]


def make_functional_groups(depths, time_indices):
    return [
        make_dataset(
            PlanePositionSequence=[make_dataset(ImagePositionPatient=[0, 0, depth])],
            FrameContentSequence=[make_dataset(TemporalPositionIndex=time_index)],
        )
        for depth, time_index in zip(depths, time_indices, strict=True)
    ]


def test_each_slice_is_a_clip_in_temporal_order(tmp_path):
    path = write_dicom(
        tmp_path / "a.dcm", FRAMES, PerFrameFunctionalGroupsSequence=make_functional_groups([0, 5, 0, 5], [2, 2, 1, 1])
    )
    clips = read_frames(path)
    np.testing.assert_array_equal([clips["_z0"], clips["_z1"]], [FRAMES[[2, 0]], FRAMES[[3, 1]]])


@pytest.mark.parametrize(
    "attributes",
    [
        {"PerFrameFunctionalGroupsSequence": make_functional_groups(range(4), [1] * 4)},
        {"GridFrameOffsetVector": [0, 2, 4, 6]},
    ],
)
def test_volume_requires_time_axis(tmp_path, attributes):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, **attributes)
    with pytest.raises(SoluneError, match=r"slices in depth.*`time_axis=Z`"):
        open_clips(path)
    np.testing.assert_array_equal(read_frames(path, "Z")[""], FRAMES)


def test_video_in_dicom_is_unsupported(tmp_path):
    with pytest.raises(SoluneError, match=r"H\.264.* is unsupported; export"):
        open_clips(write_dicom(tmp_path / "a.dcm", FRAMES, uid.MPEG4HP41, encode=bytes))


def test_report_is_skipped(tmp_path):
    report = make_dataset(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2.3")
    report.save_as(tmp_path / "a.dcm", implicit_vr=True, enforce_file_format=True)
    assert not contains_frames(tmp_path / "a.dcm")
    with pytest.raises(SoluneError, match="without an image"):
        open_clips(tmp_path / "a.dcm")


def test_files_of_different_slices_are_not_a_sequence(tmp_path):
    for number, depth in enumerate([0, 0, 0, 5]):
        write_dicom(tmp_path / f"IM{number}.dcm", FRAMES[number], ImagePositionPatient=[0, 0, depth])
    with pytest.raises(SoluneError, match=r"IM3\.dcm: is another slice.*`frames`"):
        open_footage(tmp_path / "IM*.dcm")
    assert len(open_footage(tmp_path / "IM*.dcm", frames=slice(3))) == 2
    assert len(open_footage(tmp_path / "IM0.dcm", tmp_path / "IM3.dcm")) == 1


def test_padding_stays_masked_in_footage(tmp_path):
    pair = open_footage(write_dicom(tmp_path / "a.dcm", FRAMES % 8, PixelPaddingValue=0))[1]
    np.testing.assert_array_equal([pair.first.mask, pair.second.mask], FRAMES[1:3] % 8 == 0)
    np.testing.assert_array_equal(next(pairs_of([pair.first, pair.second])).first.mask, pair.first.mask)


def make_frame_groups(pointers=(), **values_by_keyword):
    """Return the attributes of an enhanced file whose frames have these values, and these dimension `pointers`."""
    rows = [dict(zip(values_by_keyword, row, strict=True)) for row in zip(*values_by_keyword.values(), strict=True)]
    return {
        "PerFrameFunctionalGroupsSequence": [make_dataset(FrameContentSequence=[make_dataset(**row)]) for row in rows],
        "DimensionIndexSequence": [make_dataset(DimensionIndexPointer=pointer) for pointer in pointers],
    }


TWO_DIMENSIONS = [[2, 2], [1, 2], [2, 1], [1, 1]]
PRIVATE_TAG = 0x20011008


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (make_frame_groups(DimensionIndexValues=[3, 1, 4, 2]), {"": [1, 3, 0, 2]}),
        (
            make_frame_groups([PRIVATE_TAG, "TemporalPositionIndex"], DimensionIndexValues=TWO_DIMENSIONS),
            {"_c0": [3, 1], "_c1": [2, 0]},
        ),
        (
            make_frame_groups(["NominalCardiacTriggerDelayTime", PRIVATE_TAG], DimensionIndexValues=TWO_DIMENSIONS),
            {"_c0": [3, 2], "_c1": [1, 0]},
        ),
        (
            make_frame_groups(DimensionIndexValues=TWO_DIMENSIONS, TemporalPositionIndex=[2, 2, 1, 1]),
            {"_c0": [3, 1], "_c1": [2, 0]},
        ),
        (make_frame_groups(ComplexImageComponent=["MAGNITUDE", "PHASE"] * 2), {"_c0": [0, 2], "_c1": [1, 3]}),
        (make_frame_groups(EffectiveEchoTime=[2, 2, 5, 5]), {"_c0": [0, 1], "_c1": [2, 3]}),
        ({"SliceVector": [1, 2, 1, 2], "TimeSlotVector": [2, 2, 1, 1]}, {"_z0": [2, 0], "_z1": [3, 1]}),
    ],
)
def test_frames_are_split_and_ordered_by_their_dimensions(tmp_path, attributes, expected):
    clips = open_clips(write_dicom(tmp_path / "a.dcm", FRAMES, **attributes))
    assert {clip.label: clip.frame_indices for clip in clips} == expected


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        (make_frame_groups(DimensionIndexValues=TWO_DIMENSIONS), "several dimensions"),
        (make_frame_groups(TemporalPositionIndex=[1, 2, 1, 2]), "same time"),
        (make_frame_groups(EffectiveEchoTime=[1, 2, 3, 4]), "`time_axis=C`"),
    ],
)
def test_ambiguous_frame_order_is_rejected(tmp_path, attributes, cause):
    with pytest.raises(SoluneError, match=cause):
        open_clips(write_dicom(tmp_path / "a.dcm", FRAMES, **attributes))


def test_components_are_time_on_request(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, **make_frame_groups(EffectiveEchoTime=[1, 2, 3, 4]))
    np.testing.assert_array_equal(read_frames(path, "C")[""], FRAMES)


def find_file_order(directory, **values_by_keyword):
    """Write one file per value, and return the file numbers of each sequence that is found."""
    for index, row in enumerate(zip(*values_by_keyword.values(), strict=True)):
        write_dicom(directory / f"IM{index}.dcm", FRAMES[0], **dict(zip(values_by_keyword, row, strict=True)))
    return [[int(path.stem[2:]) for path in sequence.source] for sequence in open_footage(directory).sequences]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"TriggerTime": [80, 0, 120, 40]}, [[1, 3, 0, 2]]),
        ({"TriggerTime": [80, 0, 120, 40], "InstanceNumber": [1, 2, 3, 4]}, [[1, 3, 0, 2]]),
        ({"TriggerTime": [0] * 3, "InstanceNumber": [3, 1, 2]}, [[1, 2, 0]]),
        ({"TemporalPositionIdentifier": [3, 1, 2], "TriggerTime": [300, 301, 302]}, [[1, 2, 0]]),
        (
            {
                "AcquisitionTime": ["000001", "235959", "000000"],
                "AcquisitionDate": ["20240102", "20240101", "20240102"],
            },
            [[1, 2, 0]],
        ),
        ({"AcquisitionTime": ["120001", "120000", "120000"], "InstanceNumber": [3, 2, 1]}, [[2, 1, 0]]),
        (
            {"TriggerTime": [700, 900, 50], "AcquisitionTime": ["1200", "1201", "1202"], "InstanceNumber": [1, 2, 3]},
            [[0, 1, 2]],
        ),
        ({"TriggerTime": [80, 0, 40], "SeriesInstanceUID": ["1.1", "1.2", "1.3"]}, [[1, 2, 0]]),
        *[
            ({"TriggerTime": [80, 0, 0, 80, 40, 40], keyword: values * 3}, [[2, 4, 0], [1, 5, 3]])
            for keyword, values in {
                "ImagePositionPatient": [[0, 0, 0], [0, 0, 8]],
                "SeriesInstanceUID": ["1.1", "1.2"],
                "ImageType": [["ORIGINAL", "PRIMARY", "M"], ["ORIGINAL", "PRIMARY", "P"]],
                "EchoNumbers": [1, 2],
            }.items()
        ],
    ],
)
def test_files_are_ordered_by_their_headers(tmp_path, attributes, expected):
    assert find_file_order(tmp_path, **attributes) == expected


def test_other_images_in_the_directory_do_not_disable_header_order(tmp_path):
    write_image(tmp_path / "preview.png", make_noise((4, 4)))
    assert find_file_order(tmp_path, TriggerTime=[80, 0, 40]) == [[1, 2, 0]]


def test_files_with_the_same_trigger_time_are_rejected(tmp_path):
    with pytest.raises(SoluneError, match=r"same time \(TriggerTime\)"):
        find_file_order(tmp_path, TriggerTime=[0, 40, 0, 40], InstanceNumber=[1, 2, 3, 4])
