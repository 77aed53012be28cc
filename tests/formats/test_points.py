from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import solune
from solune import SoluneError
from solune.formats.points import read_points
from solune.formats.tiff import find_stacks


def read_text(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "points.csv").write_bytes(text.encode(encoding))
    return read_points(tmp_path / "points.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n10.5,20\n3,4.25",
        "\ufeffX;Y\r\n10,5;20\r\n;\r\n3;4,25\r\n",
        "sep=;\nBeads, x and y\n\nname;y (px);x (px)\na;20;10,5\nb;4,25;3\n",
        'x,y,\n"10,5",20,\n3,"4,25",\n',
        "x\ty\r10.5\t20\r3\t4.25\r",
        "# x y\n1.05e+01  20\n3 4.25\n",
        "index,axis-0,axis-1\n0,20,10.5\n1,4.25,3\n",
        "10.5, 20\n3, 4.25\n",
    ],
)
def test_csv_dialects_give_same_points(tmp_path, text):
    assert read_text(tmp_path, text)[0].tolist() == [[10.5, 20], [3, 4.25]]


@pytest.mark.parametrize("cell", ["1,300.5", "1.300,5", "1\xa0300,5", "1'300.5"])
def test_unambiguous_thousands_separator_is_removed(tmp_path, cell):
    assert read_text(tmp_path, f"x;y\n{cell};2")[0].tolist() == [[1300.5, 2]]


@given(
    st.lists(st.tuples(st.integers(0, 999), st.floats(0, 4000), st.floats(0, 4000)), min_size=1, max_size=5),
    st.permutations(range(3)),
    st.sampled_from([",.", ";.", ";,", "\t."]),
)
def test_any_order_and_dialect_give_the_same_points(tmp_path, points, order, dialect):
    delimiter, decimal_mark = dialect
    rows = [("Frame", "x", "Y"), *([repr(value).replace(".", decimal_mark) for value in point] for point in points)]
    text = "\n".join(delimiter.join(row[column] for column in order) for row in rows)
    assert read_text(tmp_path, text)[0].tolist() == [list(point) for point in points]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no points"),
        ("\na,b\n1,2\n", "found no columns x and y"),
        ("x (mm),y (mm)\n1,2\n", "in pixels"),
        ("1,2,3\n", "found no columns"),
        ("x,y\n1,2\n\n3,\n", "row 4: y is ''"),
        ("x,y\n1,5,2,5\n", "row 2: has more cells"),
        ("x;y\n1.234;2,5\n", "row 2: the comma in 2,5"),
        ('x,y\n"1,234",2\n', "decimals or thousands"),
        ("x,y,Slice\n1,2,3\n", "'slice' may say where points start"),
        ("x,y,x\n1,2,3\n", "2 columns called x"),
    ],
)
def test_invalid_or_ambiguous_tables_are_rejected(tmp_path, text, message):
    with pytest.raises(SoluneError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_rejected(tmp_path, encoding):
    with pytest.raises(SoluneError, match="UTF-8"):
        read_text(tmp_path, "name,x,y\nZellkörper,1,2\n", encoding)


TRACKMATE_HEADER = "LABEL,ID,POSITION_X,POSITION_Y,POSITION_T,FRAME\n"
TRACKMATE_NAMES = "Label,Spot ID,X,Y,T,Frame\n" * 2
TRACKMATE_ROWS = "ID1,1,{},{},0.0,0\nID2,2,{},{},1.5,3\n"
EXPECTED_POINTS = [[0, 20, 30], [3, 26, 12]]


@pytest.mark.parametrize(
    "text",
    [
        "index,axis-0,axis-1,axis-2,frame,y,x\n0,0.0,30,20,1,5,5\n1,3.0,12,26,,,\n",
        "particle,frame,y,x,axis-0,axis-1,axis-2\n0,0,30,20,0,30,20\n1,3,12,26,3,12,26\n",
        TRACKMATE_HEADER + TRACKMATE_ROWS.format(20, 30, 26, 12),
        TRACKMATE_HEADER + TRACKMATE_NAMES + ",,(pixel),(pixel),(sec),\n" + TRACKMATE_ROWS.format(20, 30, 26, 12),
        "scorer,a,a,a,a\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
        "labeled-data\\v\\img000.png,20,30,,\nlabeled-data\\v\\img003.png,,,26,12\n",
        "scorer,,,a,a\nindividuals,,,m1,m1\nbodyparts,,,nose,nose\ncoords,,,x,y\n"
        "labeled-data,v,img0000.png,20,30\nlabeled-data,v,img0003.png,26,12\n",
        "scorer,n,n,n\nbodyparts,nose,nose,nose\ncoords,x,y,likelihood\n0,20,30,0.99\n1,1,1,0.02\n3,26,12,0.9\n",
        " ,Area,Mean,X,Y,Slice\n1,0,9,20,30,1\n2,0,9,26,12,4\n",
        " \tX\tY\tCh\tSlice\tFrame\n1\t20\t30\t1\t2\t1\n2\t26\t12\t1\t2\t4\n",
        "Area,XM,YM,Slice\n9,20.5,30.5,1\n9,26.5,12.5,4\n",
        " ,Area,X,Y,Frame\n1,0,20,30,0\n2,0,26,12,3\n",
        ",X,Y,Frame\n0,20,30,0\n1,26,12,3\n",
    ],
)
def test_program_exports_give_pixels_and_frames_from_zero(tmp_path, text):
    assert read_text(tmp_path, text)[0].tolist() == EXPECTED_POINTS


def test_released_track_table_is_readable():
    points, _ = read_points(Path(__file__).parents[1] / "released/solune-0.2.0/tracks.csv")
    assert points[:2].tolist() == [[0, 19, 11], [0, 43, 11]]


def write_calibrated_stack(path, is_imagej=True):
    """Write a stack with pixels of 0.5×0.25 µm, and return its clip."""
    frames = np.zeros((5, 8, 8), np.uint8)
    if is_imagej:
        tifffile.imwrite(path, frames, imagej=True, resolution=(2, 4), metadata={"axes": "TYX", "unit": "micron"})
    else:
        tifffile.imwrite(path, frames, ome=True, metadata={"axes": "TYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25})
    return find_stacks(path)[0]


@pytest.mark.parametrize(
    "text",
    [
        " ,Area,X,Y,Slice\n1,0,10,7.5,1\n2,0,13,3,4\n",
        TRACKMATE_HEADER + TRACKMATE_ROWS.format(10, 7.5, 13, 3),
        TRACKMATE_HEADER + TRACKMATE_NAMES + ",,(micron),(micron),(sec),\n" + TRACKMATE_ROWS.format(10, 7.5, 13, 3),
        "frame,x [nm],y [nm]\n0,10000,7500\n3,13000,3000\n",
        '"frame","x [nm]","y [nm]","intensity [photon]"\n1,10250,7625,9\n4,13250,3125,9\n',
        "frame,x_um,y_um\n0,10,7.5\n3,13,3\n",
        " ,Area,X (px),Y (px),frame\n1,0,20,30,0\n2,0,26,12,3\n",
        "frame,x,y\n0,20,30\n3,26,12\n",
    ],
)
def test_lengths_are_converted_by_pixel_size(tmp_path, text):
    source = write_calibrated_stack(tmp_path / "cells.tif")
    np.testing.assert_allclose(read_text(tmp_path, text, source=source)[0], EXPECTED_POINTS)


@pytest.mark.parametrize(("text", "is_imagej"), [(" ,X,Y\n1,10,7\n", True), (" ,Area,X,Y\n1,0,10,7\n", False)])
def test_ambiguous_unit_on_calibrated_footage_is_rejected(tmp_path, text, is_imagej):
    source = write_calibrated_stack(tmp_path / "cells.tif", is_imagej)
    with pytest.raises(SoluneError, match="state the unit"):
        read_text(tmp_path, text, source=source)
    points, _ = read_text(tmp_path, text.replace("X,Y", "x (µm),y (µm)"), source=source)
    np.testing.assert_allclose(points, [[20, 28]])


@pytest.mark.parametrize(
    "summary",
    ["Total,32.5,46.25", "TOTAL:,,", "Summe,32.5,46.25", ",Grand total,", "Mean,16,23\nSD,5,9\nMin,12,16\nMax,20,30"],
)
def test_summary_rows_are_not_points(tmp_path, summary):
    points, row_numbers = read_text(tmp_path, f"name,x,y\nleft,12.5,30\nMax,20,16.25\n{summary}\n")
    assert (points.tolist(), row_numbers) == ([[12.5, 30], [20, 16.25]], [2, 3])


def test_evenly_spaced_points_are_not_a_total(tmp_path):
    assert len(read_text(tmp_path, "x,y\n10,10\n20,20\n30,30\n")[0]) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y\na,12.5,30\nb,20,16.25\n,32.5,46.25\n", "row 4: .*if it is a total"),
        ("frame,y,x,axis-0,axis-1,axis-2\n0,30,25,0,30,20\n", "row 2: .*differ from the axis columns"),
        ("index,axis-0,axis-1,axis-2,axis-3\n0,1,2,3,4\n", "4 axis columns"),
        ("coords,x,y\na/img0.png,1,2\nb/img0.png,1,2\n", "row 3: .*second video"),
        (TRACKMATE_HEADER + ",,(micron),(micron),,\nID1,1,2,3,0,0\n", "states no pixel size"),
        ("x (%),y (%)\n1,2\n", "not a length or pixels"),
    ],
)
def test_ambiguous_program_exports_are_rejected(tmp_path, text, message):
    with pytest.raises(SoluneError, match=message):
        read_text(tmp_path, text)


def test_sequence_column_selects_rows(tmp_path):
    text = 'frame,x,y,sequence\n0,1,2,"day 1/left"\n0,3,4,"\'-right"\n'
    assert read_text(tmp_path, text, sequence_name="left")[0].tolist() == [[0, 1, 2]]
    assert read_text(tmp_path, text, sequence_name="-right")[0].tolist() == [[0, 3, 4]]
    for sequence_name in (None, "top"):
        with pytest.raises(SoluneError, match="has points for the sequences"):
            read_text(tmp_path, text, sequence_name=sequence_name)


def test_large_table_is_read_completely(tmp_path):
    """A quadratic reader takes minutes here."""
    points = np.random.default_rng(0).integers(1, 999, (100_000, 2))
    text = "\n".join(f"{x},{y}" for x, y in points.tolist())
    np.testing.assert_array_equal(read_text(tmp_path, text)[0], points)


def test_tracking_uses_calibration_of_footage(tmp_path):
    write_calibrated_stack(tmp_path / "cells.tif")
    (tmp_path / "points.csv").write_text(" ,Area,X,Y,Slice\n1,0,2,0.75,1\n")
    tracks = solune.load().track(tmp_path / "cells.tif", tmp_path / "points.csv")
    assert tracks.positions[0].tolist() == [[4, 3]]
