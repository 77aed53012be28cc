"""The page's keyboard controls, points and layout, in headless Chromium."""

import csv
import shutil
from pathlib import Path

import pytest

from solune.viewer import write_view
from tests.viewer.fakes import make_estimate, write_clip


def test_the_keyboard_alone_reads_a_vector_and_marks_a_point(viewer):
    viewer.open()
    for _ in range(20):
        if viewer.page.locator("#stage canvas:focus").count() == 0:
            viewer.press_keys("Tab")
    viewer.press_keys("ArrowRight", "ArrowRight", "Shift+ArrowDown", ".", "Enter")
    x, y, rows = viewer.read_readout()
    assert (x, y) == (52, 45)
    assert float(rows["v, down"][0]) == pytest.approx(make_estimate(1).flow[45, 52, 1], abs=0.003)

    viewer.press_keys("+", "+", "+", *["Shift+ArrowLeft"] * 6, "Enter")  # stops at the border, and pans to it
    box = viewer.page.locator("#stage canvas").bounding_box()
    assert viewer.read_readout((box["x"] + 2, box["y"] + box["height"] / 2))[0] == 0
    assert viewer.download_points() == "frame,x,y\n1,52,45\n1,0,45\n"


def test_space_activates_the_focused_button(viewer):
    viewer.open()
    viewer.page.focus("#arrows")
    viewer.press_keys("Space")
    assert viewer.page.get_attribute("#arrows", "aria-pressed") == "true"
    assert viewer.page.get_attribute("#play", "aria-pressed") == "false"


def test_shortcuts_work_after_the_sequence_menu_and_the_radius_box(viewer):
    def read_layer():
        return viewer.read_text("#layers [aria-pressed=true]")

    write_clip("clip/other", 3)
    viewer.open()
    viewer.page.focus("#sequences")
    viewer.press_keys("ArrowDown", "2", "ArrowRight")
    assert (viewer.page.input_value("#sequences"), read_layer()) == ("other/0", "Frame 2")
    assert viewer.read_text("#position") == "frame 1 → 2"

    viewer.press_keys("4")
    viewer.page.fill("#radius", "4")
    viewer.press_keys("1", "a", "Enter", "5")
    assert (viewer.page.input_value("#radius"), read_layer()) == ("41", "Blend")
    assert viewer.page.get_attribute("#arrows", "aria-pressed") == "true"
    viewer.page.fill("#radius", "8")
    viewer.page.mouse.move(*viewer.to_screen(50, 30))
    viewer.press_keys("4")
    assert (viewer.page.input_value("#radius"), read_layer()) == ("8", "Flow")


def test_the_csv_has_the_points_of_every_sequence(viewer):
    write_clip('clip/=a,"b', 2)
    viewer.open(pairing="pairs")
    sequences = viewer.page.locator("#sequences option").all_inner_texts()
    for index in range(len(sequences)):
        viewer.mark_point(10 + index, 20)
        viewer.press_keys("ArrowRight")
    rows = list(csv.DictReader(viewer.download_points().splitlines()))
    assert [row["x"] for row in rows] == ["10", "11", "12", "13"]
    assert [row["sequence"] for row in rows] == [f"'{name}" if name[0] == "=" else name for name in sequences]
    assert sum(row["sequence"].startswith("'=a,\"b") for row in rows) == 1


def test_removed_points_can_be_restored_and_survive_a_reload(viewer):
    viewer.open()
    for x in (10, 20, 30):
        viewer.mark_point(x, 5)
    viewer.page.locator("[aria-label='Remove 1']").dblclick(delay=60)
    assert viewer.count_points() == 2
    viewer.page.click("#clear")
    assert viewer.count_points() == 0
    viewer.page.click("#undo")
    assert viewer.count_points() == 2
    viewer.press_keys("Control+z")
    viewer.reload()
    assert viewer.download_points() == "frame,x,y\n0,10,5\n0,20,5\n0,30,5\n"

    write_view("clip", "view.html", frames=slice(2, None), overwrite=True)
    viewer.reload()
    assert viewer.count_points() == 0  # the points belong to the previous content


def test_dragging_the_slider_visits_pairs_in_order(viewer):
    Path("pairs").mkdir()
    for name in ("a", "b" * 40, "c", "d" * 25, "e"):
        for number in (1, 2):
            shutil.copy(f"clip/{number}.png", f"pairs/{name}_img{number}.png")
    viewer.open("pairs")
    box = viewer.page.locator("#scrubber").bounding_box()
    viewer.page.mouse.move(box["x"] + 5, box["y"] + box["height"] / 2)
    viewer.page.mouse.down()
    indices = []
    for step in range(1, 13):
        viewer.page.mouse.move(box["x"] + box["width"] * step / 12, box["y"] + box["height"] / 2)
        viewer.wait_until_idle()
        indices.append(int(viewer.page.input_value("#scrubber")))
        assert viewer.page.locator("#scrubber").bounding_box() == box
    viewer.page.mouse.up()
    assert indices == sorted(indices)
    assert set(indices) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("height", [720, 560])
def test_save_stays_in_view_with_many_points(viewer, height):
    viewer.page.set_viewport_size({"width": 1280, "height": height})
    viewer.open(weights=["lite", "mine"])
    for x in range(10, 90, 10):
        viewer.mark_point(x, 20)
    viewer.page.wait_for_selector("#chart .line")
    panel = viewer.page.locator("aside").bounding_box()
    for selector in ("#save", "#points li:last-child"):
        box = viewer.page.locator(selector).bounding_box()
        assert panel["y"] < box["y"] < box["y"] + box["height"] <= panel["y"] + panel["height"] <= height
