import random
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from solune.errors import SoluneError
from solune.footage.pairing import find_chains


def find_stem_chains(stems, pairing="auto", time_axis=None):
    """Return the chains as lists of stems. The files do not exist, so only their names are used."""
    files = [Path(f"{stem}.png") for stem in stems]
    random.Random(0).shuffle(files)
    result = find_chains(files, pairing, time_axis, is_single_pair=len(files) == 2)
    # Not Path.stem, for which a name of dots alone has no suffix.
    return sorted([path.name.removesuffix(".png") for path in chain] for chain in result.chains)


def parse_chains(text):
    """Parse `text`, in which "|" separates chains and "~" is a space within a name."""
    return sorted([stem.replace("~", " ") for stem in chain.split()] for chain in text.split("|"))


def list_stems(text):
    return [stem for chain in parse_chains(text) for stem in chain]


COUNTS = [
    "1 2 3 | 9 10 11",
    "1 2 | 4",
    "f0 f5 f10 | f20 f25",
    "f0 f10",
    "left_1 left_2 | right_3 right_4",
    "1_left 2_left | 1_right 2_right",
    "cam_10 cam_11 cam_12",
    "000002_10 000002_11 | 000003_10 000003_11",
    "000002_10 | 000003_10 | 000004_10",
    "00001_img1 00001_img2 | 00002_img1 | 00003_img2",
    "00001_img1 | 00002_img1",
    "1_640x480 2_640x480",
    "1 2 | preview",
    "frame-1 frame-2 frame-3",
    "frame-1 frame-2 | frame1 frame2",
    "page_-000 page_-001 page_-002",
    "clip_-0001.01 clip_-0001.02 clip_-0001.03",
    "-1 -2 -3",
    "-0001 -0002 -0003",
    "cam00 cam01 cam02",
    "w01 w02 w03",
    "run1.8 run1.9 run1.10 | run2.1 run2.2",
    "x1.8 x1.9 x1.10 x1.11",
    "x1.998 x1.1003 x1.1008",
    "channel0001 channel0002 channel0003",
    "0000 0050 0100 0150",
    "18000000 19000000 20000000 21000000",
    "0 33 66 100 133",
    "B00001 B00002 B00003",
    "channel_0001 channel_0002 channel_0003",
    "depth_0001 depth_0002 depth_0003",
    "c001 c002 c003",
    "IMG_0001 IMG_0002 | IMG_9998 IMG_9999",
    "Screenshot~(9) Screenshot~(10) Screenshot~(11)",
]
EXPOSURES = [
    "x1_a x1_b | x2_a x2_b | x3_a | x4_a",
    "B001A B001B | B002A B002B",
    "a b",
    "x_a x_B",
    "1_b 2_b 3_b",
    "x1.T000.LA | x2.T000.LA",
    "run000001.T000.D000.P000.H000.LA run000001.T000.D000.P000.H000.LB"
    "| run000001.T000.D000.P000.H000.RA run000001.T000.D000.P000.H000.RB"
    "| run000002.T000.D000.P000.H000.LA run000002.T000.D000.P000.H000.LB",
    "PIVlab_0000_A PIVlab_0000_B | PIVlab_0001_A | PIVlab_0002_B",
    "1_a_raw 1_b_raw | 2_a_raw 2_b_raw",
    "1a_cam1 1b_cam1 | 2a_cam1 2b_cam1",
    "1a_cam1 1b_cam1 | 1a_cam2 1b_cam2 | 2a_cam1 2b_cam1 | 2a_cam2 2b_cam2",
    "frameA_1 frameB_1 | frameA_2 frameB_2",
    "jet_0001_A jet_1001_B | jet_0002_A jet_1002_B",
    "1_A 5_B | 2_A 6_B | 9_A 13_B | 10_A 14_B",
    "1_A 101_B | 102_B | 3_A 103_B",
    "1_A 2_B | 3_A 4_B | 5_A 6_B",
    "100_A 103_B | 211_A 215_B | 302_A 304_B",
    "1_before 1_after | 2_before 2_after",
    "B00001_0 B00001_1 | B00002_0 B00002_1",
    "camA_1 camA_2 | camB_1 camB_2",
    "1_cam_a 2_cam_a | 1_cam_b 2_cam_b",
    "A01_t1 A01_t2 | B01_t1 B01_t2 | C01_t1 C01_t2",
]
MICROSCOPES = [
    "f1_cam0 f2_cam0 f3_cam0",
    "f1_cam0 f2_cam0 | f1_cam1 f2_cam1",
    "t1_z0_ch0 t2_z0_ch0 | t1_z0_ch1 t2_z0_ch1 | t1_z1_ch0 t2_z1_ch0",
    "run1_t1 run1_t2 | run2_t1 run2_t2",
    "t1_run1 t2_run1 | t1_run2 t2_run2",
    "img_000000000_GFP_000 img_000000001_GFP_000 | img_000000000_GFP_001 img_000000001_GFP_001",
    "img_channel000_position000_time000000000_z000 img_channel000_position000_time000000001_z000"
    "| img_channel000_position001_time000000000_z000 img_channel000_position001_time000000001_z000",
    "e_s1t1z1c1 e_s1t2z1c1 | e_s1t1z1c2 e_s1t2z1c2",
    "e_w1GFP_s1_t9 e_w1GFP_s1_t10 | e_w1GFP_s2_t9 e_w1GFP_s2_t10 | e_w2RFP_s1_t9 e_w2RFP_s1_t10",
    "cellsT1Z1 cellsT2Z1 | cellsT1Z2 cellsT2Z2",
    "t1_z0001 t2_z0001 | t1_z0002 t2_z0002 | t1_z0003 t2_z0003 | t1_z0004",
    "t1p1 t2p1 | t1p2 t2p2",
    "0001_10um 0002_10um | 0001_20um 0002_20um",
    "r01c01f01p01-ch1sk1fk1fl1 r01c01f01p01-ch1sk2fk1fl1 | r01c01f01p02-ch1sk1fk1fl1 r01c01f01p02-ch1sk2fk1fl1",
    "VID1_A1_1_00d23h00m VID1_A1_1_00d23h30m VID1_A1_1_01d00h00m",
]
TIMES = [
    "snap_0.0 snap_0.25 snap_0.5 snap_0.75 snap_1.0",
    "snap_0 snap_0.5 snap_1 | snap_2 snap_2.5",
    "0.25 0.5",
    "t_0,9 t_0,95 t_1 t_1,05",
    "t0p0 t0p25 t0p5",
    "t_8e3 t_9e3 t_1e4",
    "t-2 t-1 t0 t1",
    "t=-3 t=-2 t=-1",
    "u_-1.5 u_-1.0 u_-0.5",
    "u_-0.5 u_+0.0 u_+0.5",
    "u_5e-05 u_0.0001 u_0.00015",
    "u_8.0E-01 u_9.0E-01 u_1.0E+00 u_1.1E+00",
    "0.000 0.033 0.067 0.100 | 0.167 0.200",
    "1305031102.175304 1305031102.211214 1305031102.243211 1305031102.275326",
    "frame_1_t0.0 frame_2_t0.013 frame_3_t0.31",
    "0001_1591022700123 0002_1591022700160 0003_1591022700191",
    "202006011450 202006011455 202006011500 | 202006011510 202006011515",
    "202006011455_z1 202006011500_z1 | 202006011455_z2 202006011500_z2",
    "raa01-rw_10000-2012312250-dwd raa01-rw_10000-2012312350-dwd raa01-rw_10000-2101010050-dwd",
    "C13_s20203662350207_e20203662359515_c20210010000012 C13_s20210010000206_e20210010009514_c20210010010003"
    " C13_s20210010010207_e20210010019515_c20210010020021",
    "H08_20200601_2350_B13 H08_20200602_0000_B13 | H08_20200601_2350_B14 H08_20200602_0000_B14",
    "0601_1_x 0601_2_x | 0602_1_x 0602_2_x",
    "202006011455_sweep1 202006011500_sweep1 202006011505_sweep1"
    "| 202006011455_sweep2 202006011500_sweep2 202006011505_sweep2",
    "A2020365 A2020366 A2021001",
    "sst_2020-11 sst_2020-12 sst_2021-01",
    "20200101 20200201 20200301 20200401",
    "30.12.20 31.12.20 01.01.21",
    "14-00 14-20 14-40 15-00 15-20 15-40",
    "2350 2355 0000 0005",
    "20200601_0058 20200601_0059 20200601_0060 | 20200602_0001 20200602_0002",
    "gfs_2020060100_2020060123 gfs_2020060100_2020060200 gfs_2020060100_2020060201",
    "Screenshot~2024-03-01~at~11.59.58~AM Screenshot~2024-03-01~at~12.00.08~PM Screenshot~2024-03-01~at~12.00.19~PM",
]


@pytest.mark.parametrize("expected", COUNTS + EXPOSURES + MICROSCOPES + TIMES)
def test_names_give_expected_chains(expected):
    assert find_stem_chains(list_stems(expected)) == parse_chains(expected)


@pytest.mark.parametrize(
    ("names", "cause", "outcomes"),
    [
        ("3 7 20", "no regular spacing", ["3 7 20"]),
        ("0 10 20 21 30", "no regular spacing", ["0 10 20 21 30", "0 | 10 | 20 21 | 30"]),
        ("0.5 0.25 1.75 -1.0", "no regular spacing", ["-1.0 0.25 0.5 1.75"]),
        ("31.12.2020 3.1.2021 9.3.2021", "no regular spacing", None),
        ("9.59.58~AM 12.30.00~PM 1.00.07~PM", "no regular spacing", ["9.59.58~AM 12.30.00~PM 1.00.07~PM"]),
        ("1 01 2", "the same number", ["01 1 2"]),
        ("x_a x_b x_c", "not an a/b pair", ["x_a x_b x_c"]),
        ("cells-Z1 cells-Z2 cells-Z3", "not time", ["cells-Z1 cells-Z2 cells-Z3"]),
        ("plane_01 plane_02 plane_03", "not time", None),
        ("cells_w01 cells_w02", "not time", None),
        ("z01 z02 z03", "not time", None),
        ("z0001 z0002 z0003", "not time", None),
        (
            "t10_01 t10_02 t10_03 t11_01 t11_02 t11_03",
            "either of two",
            ["t10_01 t11_01 | t10_02 t11_02 | t10_03 t11_03", "t10_01 t10_02 t10_03 | t11_01 t11_02 t11_03"],
        ),
        ("t0_z0 t0_z1", "not time", ["t0_z0 t0_z1"]),
        ("x_10um x_20um x_30um", "not time", ["x_10um x_20um x_30um"]),
        ("z1_c1 z1_c2 z2_c1 z2_c2", "not time", ["z1_c1 z2_c1 | z1_c2 z2_c2", "z1_c1 z1_c2 | z2_c1 z2_c2"]),
        ("img_000000000_GFP_000 img_000000000_GFP_001", "not time", None),
        ("A_1 A_2 B_1 B_2", "two exposures or", ["A_1 B_1 | A_2 B_2", "A_1 A_2 | B_1 B_2"]),
        ("1_A 2_A 3_A 12_B 13_B", "cannot match", []),
        ("01-01-2020 01-02-2020 02-01-2020 02-02-2020", "day or the month", []),
        (
            "t1_1 t1_2 t2_1 t2_2",
            "either of two",
            ["t1_1 t2_1 | t1_2 t2_2", "t1_1 t1_2 | t2_1 t2_2", "t1_1 t1_2 | t2_1 t2_2"],
        ),
    ],
)
def test_ambiguous_names_are_rejected_with_working_suggestions(names, cause, outcomes):
    stems = [stem.replace("~", " ") for stem in names.split()]
    with pytest.raises(SoluneError, match=cause) as exception_info:
        find_stem_chains(stems)
    suggestions = re.findall(r"--(pairing|time-axis) (\w+)", str(exception_info.value))
    results = [find_stem_chains(stems, **{option.replace("-", "_"): value}) for option, value in suggestions]
    assert results[: 1 if outcomes is None else None] == (
        [[stems]] if outcomes is None else list(map(parse_chains, outcomes))
    )


def test_pairing_option_resolves_irregular_numbers():
    stems = ["3", "7", "8", "20"]
    assert find_stem_chains(stems, "chain") == parse_chains("3 7 8 20")
    assert find_stem_chains(stems, "pairs") == parse_chains("3 7 | 8 20")
    assert find_stem_chains(stems, "consecutive") == parse_chains("3 | 7 8 | 20")
    assert find_stem_chains(["1_A", "2_A", "11_B", "12_B"], "pairs") == parse_chains("1_A 11_B | 2_A 12_B")
    with pytest.raises(SoluneError, match="even count"):
        find_stem_chains(stems[:3], "pairs")


@given(start=st.integers(0, 120), step=st.integers(1, 30), missing=st.integers(3, 8), digits=st.integers(1, 6))
def test_missing_frame_splits_chain(start, step, missing, digits):
    stems = [f"é{start + step * index:0{digits}}" for index in range(12)]
    before, after = stems[:missing], stems[missing + 1 :]
    assert find_stem_chains(before + after) == sorted([before, after])


@pytest.mark.parametrize(
    "name_template",
    [
        "%Y%m%d%H%M%S",
        "KTLX%Y%m%d_%H%M%S_V06",
        "%Y-%m-%dT%H-%M-%SZ",
        "wrfout_d01_%Y-%m-%d_%H:%M:%S",
        "PXL_%Y%m%d_%H%M%S123",
        "%y%m%d_%H%M%S",
        "%Y%j.%H%M%S",
        "%d.%m.%Y %H.%M.%S",
        "%m-%d-%Y_%H%M%S",
        "%d%b%Y_%H%M%S",
        "%Yy%mm%dd_%Hh%Mm%Ss",
        "Screenshot %Y-%m-%d at %I.%M.%S\u202f%p",
    ],
)
@given(
    midnight=st.sampled_from([datetime(2021, 1, 1), datetime(2020, 3, 1), datetime(2019, 6, 14)]),
    seconds=st.sampled_from([1, 10, 45, 300, 3600, 6 * 3600, 86400]),
    missing=st.integers(2, 5),
)
def test_timestamps_chain_across_midnight_and_split_at_gaps(name_template, midnight, seconds, missing):
    stems = [(midnight + timedelta(seconds=seconds * index)).strftime(name_template) for index in range(-4, 4)]
    assert find_stem_chains(stems) == [stems]
    before, after = stems[:missing], stems[missing + 1 :]
    assert find_stem_chains(before + after) == sorted([before, after])
    assert find_stem_chains(before + after, "chain") == [before + after]


@given(
    name_template=st.sampled_from(["t={:g}", "u_{:.3f}", "u_{:.4e}", "snap{:+.3f}_v2", "{}"]),
    first=st.integers(-6, 30),
    step=st.sampled_from([0.125, 0.05, 0.001, 2.5, 0.1]),
)
def test_decimal_times_chain_by_value(name_template, first, step):
    stems = [name_template.format(step * (first + index)) for index in range(8)]
    assert find_stem_chains(stems) == [stems]


@given(st.lists(st.text("01259abeEpzt_-+., ", min_size=1, max_size=9), min_size=1, max_size=6, unique=True))
@example(["."])
@example([".", "..", "1.", "2."])
def test_arbitrary_names_are_partitioned_or_rejected(stems):
    try:
        result = find_stem_chains(stems)
    except SoluneError:
        return
    assert sorted(stem for chain in result for stem in chain) == sorted(stems)
