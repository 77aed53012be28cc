"""What the page displays, in headless Chromium."""

import re

import numpy as np
import pytest

import solune
from solune.jobs.flow.job import write_results
from tests.viewer.browser import RADIUS
from tests.viewer.fakes import SIZE, make_estimate, make_frame, write_clip

PRINTING_ERROR = 0.00051  # of three decimals


def check_readout(viewer, estimates, step, positions):
    """Check the readout and the screen color at each of the mouse `positions`, and return the readout's pixels."""
    assert f"rounded to 1/{1 / step:g}" in viewer.read_text("#precision")
    screenshot, colors = viewer.take_screenshot(), solune.colorize(np.rint(estimates[0].flow / step) * step, RADIUS)
    pixels = []
    for position in positions:
        x, y, rows = viewer.read_readout(position)
        pixels.append((x, y))
        neighborhood = screenshot[
            position[1] - 1 : position[1] + 1, position[0] - 1 : position[0] + 1
        ]  # the cursor is at their corner
        assert np.abs(neighborhood - colors[y, x]).max(axis=-1).min() <= 2
        for pane, estimate in enumerate(estimates):
            u, v, speed, uncertainty, occluded, confidence = (values[pane] for name, values in rows.items() if name)
            if np.isnan(estimate.flow[y, x, 0]):
                assert u == v == speed == uncertainty == "missing"
                continue
            assert [float(u), float(v)] == pytest.approx(estimate.flow[y, x], abs=step / 2 + PRINTING_ERROR)
            assert float(speed) == pytest.approx(np.hypot(*estimate.flow[y, x]), abs=step)
            assert float(uncertainty.removeprefix("±")) == pytest.approx(estimate.uncertainty[y, x], rel=0.075)
            assert (occluded == "yes") == estimate.occlusion[y, x]
            assert float(confidence) == pytest.approx(estimate.confidence[y, x], abs=0.0051)
    return pixels


def test_the_readout_matches_the_estimate_also_when_zoomed_and_panned(viewer):
    viewer.open()
    viewer.press_keys("4", "ArrowRight")
    pixels = [(1, 1), (98, 68), (50, 31), (50, 32), (20, 35), (0, 40), (99, 40), (40, 0), (40, 69)]
    assert check_readout(viewer, [make_estimate(1)], 1 / 256, [viewer.to_screen(*pixel) for pixel in pixels]) == pixels

    x, y = viewer.to_screen(60, 40)
    viewer.page.mouse.move(x, y)
    viewer.page.mouse.wheel(0, -800)
    viewer.page.wait_for_selector(r"#zoom-fit:text-matches('\\d{4}%')")
    scale = int(viewer.read_text("#zoom-fit")[:-1]) / 100
    positions = [(x, y), (round(x + 3 * scale), round(y - 2 * scale))]
    assert check_readout(viewer, [make_estimate(1)], 1 / 256, positions) == [(60, 40), (63, 38)]

    viewer.page.mouse.move(x, y)
    viewer.page.mouse.down()
    viewer.page.mouse.move(x - 90, y + 50)
    viewer.page.mouse.up()
    assert check_readout(viewer, [make_estimate(1)], 1 / 256, [(x - 90, y + 50), (x, y)])[0] == (60, 40)
    assert viewer.read_text("#points") == ""  # a drag does not mark a point


def test_a_decimated_page_shows_exact_vectors_and_reports_the_decimation(viewer, monkeypatch):
    monkeypatch.setattr("solune.viewer.decimation.MAX_VECTORS", 1000)
    monkeypatch.setattr("solune.viewer.decimation.MAX_PAIRS", 3)
    monkeypatch.setattr("solune.viewer.decimation.SizeBudget.fits_lossless", lambda *arguments: False)
    viewer.open()
    assert "one pair in 2" in viewer.read_text("#notes")
    assert "3×3" in viewer.read_text("#notes")
    viewer.press_keys("4", "ArrowRight")
    assert viewer.read_text("#position") == "frame 2 → 3"
    positions = [viewer.to_screen(*pixel) for pixel in [(3, 5), (99, 40), (50, 69), (20, 35)]]
    assert check_readout(viewer, [make_estimate(2)], 1 / 32, positions) == [(4, 4), (99, 40), (49, 69), (19, 34)]
    viewer.press_keys("+", "+", "Shift+ArrowRight")
    check_readout(viewer, [make_estimate(2)], 1 / 32, [viewer.to_screen(30, 20), viewer.to_screen(80, 60)])


def test_two_results_side_by_side(viewer):
    for weights in ("lite", "mine"):
        write_results("clip", f"{weights}.h5", weights=weights, occlusion=True, confidence=True, uncertainty=True)
    viewer.open(["lite.h5", "mine.h5"], frames=slice(3, None))
    viewer.press_keys("4")
    assert viewer.page.locator("figcaption").all_inner_texts() == ["lite.h5", "mine.h5"]
    for pane, weights in enumerate(("lite", "mine")):
        x, y = viewer.to_screen(70, 50, pane)
        assert viewer.take_screenshot()[y, x] == pytest.approx(
            solune.colorize(make_estimate(3, weights).flow, RADIUS)[50, 70], abs=3
        )
        *pixel, rows = viewer.read_readout((x, y))
        assert pixel == [70, 50]
        uncertainty = float(rows["uncertainty"][pane].removeprefix("±"))
        assert uncertainty == pytest.approx(make_estimate(3, weights).uncertainty[50, 70], rel=0.075, abs=0.02)
        assert float(rows["u, right"][pane]) == pytest.approx(
            make_estimate(3, weights).flow[50, 70, 0], abs=1 / 64 + PRINTING_ERROR
        )


def test_layers_radius_and_arrows(viewer):
    viewer.open()
    estimate = make_estimate(0)
    rows, columns = np.mgrid[5:65:3, 5:95:3].reshape(2, -1)
    (left, top), (right, bottom) = viewer.to_screen(0, 0), viewer.to_screen(99, 69)
    screen_indices = np.rint([top + rows * (bottom - top) / 69, left + columns * (right - left) / 99]).astype(int)

    def sample_screen(*keys):
        viewer.press_keys(*keys)
        return viewer.take_screenshot()[tuple(screen_indices)]

    def approximate_image(image):
        return pytest.approx(np.broadcast_to(np.atleast_3d(image), (*SIZE, 3))[rows, columns], abs=2.5)

    assert sample_screen() == approximate_image(
        solune.colorize(estimate.flow, RADIUS) / 2 + make_frame(0)[..., None] / 2
    )
    assert sample_screen("2") == approximate_image(make_frame(1))
    assert sample_screen("f") == approximate_image(solune.warp(make_frame(1), estimate.flow))
    assert sample_screen("f") == approximate_image(make_frame(0))
    assert ((np.ptp(sample_screen("6"), axis=1) > 0) == estimate.occlusion[rows, columns]).all()
    is_finite = np.isfinite(estimate.flow[rows, columns, 0])
    assert (
        np.corrcoef(sample_screen("7").sum(axis=1)[is_finite], estimate.confidence[rows, columns][is_finite])[0, 1]
        > 0.95
    )
    log_uncertainty = np.log(estimate.uncertainty[rows, columns])
    assert np.corrcoef(sample_screen("8").sum(axis=1)[is_finite], log_uncertainty[is_finite])[0, 1] > 0.95
    assert np.ptp(sample_screen("1", "a"), axis=1).any()  # colored arrows on a gray frame
    viewer.press_keys("a", "4")
    viewer.page.fill("#radius", "40")
    assert sample_screen() == approximate_image(solune.colorize(estimate.flow, 40))


def test_marked_points_give_a_speed_chart_and_a_csv(viewer):
    viewer.open(frames=slice(1, None))
    viewer.page.mouse.click(*viewer.to_screen(5, 6))
    viewer.press_keys("End")
    viewer.page.mouse.click(*viewer.to_screen(80, 66))
    viewer.wait_until_idle()
    line = viewer.page.wait_for_selector("#chart .line").get_attribute("d")
    bottom, _, top = (float(gridline.get_attribute("y1")) for gridline in viewer.page.locator("#chart .gridline").all())
    max_speed = float(viewer.page.locator("#chart text").nth(2).text_content())
    speeds = [max_speed * (bottom - float(y)) / (bottom - top) for y in re.findall(r",([\d.]+)", line)]
    assert speeds == pytest.approx(
        [np.hypot(*make_estimate(number).flow[66, 80]) for number in range(1, 5)], abs=1 / 256
    )

    viewer.press_keys("2")
    viewer.page.mouse.click(*viewer.to_screen(7, 8))
    assert viewer.download_points() == "frame,x,y\n1,5,6\n4,80,66\n5,7,8\n"  # frame numbers of the clip


def test_playing_and_scrubbing(viewer):
    viewer.open()
    viewer.page.locator("#scrubber").fill("3")
    viewer.wait_until_idle()
    assert viewer.read_text("#position") == "frame 3 → 4"
    viewer.press_keys("Space")
    viewer.page.locator("#position", has_text="frame 1 → 2").wait_for()  # playback wraps neighborhood
    viewer.press_keys("Home")
    assert viewer.read_text("#position") == "frame 0 → 1"
    assert viewer.page.get_attribute("#play", "aria-pressed") == "false"


def test_double_exposures_share_one_time_axis(viewer):
    viewer.open(pairing="pairs")
    viewer.page.mouse.click(*viewer.to_screen(50, 50))
    assert viewer.page.wait_for_selector("#chart .line").get_attribute("d").count(",") == 3


def test_names_are_escaped_and_the_page_fits_a_narrow_window(viewer):
    name = "<!--<script><img src=x onerror=alert(1)>$style &amp; é" + "w" * 80
    write_clip(f"clip/{name}</script>", 2, size=(40, 20))
    viewer.page.set_viewport_size({"width": 340, "height": 640})
    viewer.open(weights=["lite", name])
    viewer.page.select_option("#sequences", label=f"{name}</script>/0")
    viewer.wait_until_idle()
    assert viewer.read_text("#summary") == "20 wide, 40 high"
    assert viewer.read_text("figcaption.pane-1") == name
    assert viewer.page.locator("img").count() == 0
    assert viewer.page.evaluate("document.documentElement.scrollWidth") == 340


def test_the_legend_explains_the_current_layer(viewer):
    viewer.open()
    flow_legend = viewer.read_text("#legend")
    assert "White is static" in flow_legend
    assert "stronger colour is faster" in flow_legend
    for key, expected in [("6", "Occluded"), ("7", "Confidence"), ("8", "10 px")]:
        viewer.press_keys(key)
        assert expected in viewer.read_text("#legend")
        assert "Hue" not in viewer.read_text("#legend")
        assert viewer.page.is_hidden("#wheel")


def test_the_other_pane_shows_the_cursor(viewer):
    viewer.open(weights=["lite", "mine"])
    before = viewer.take_screenshot()
    viewer.page.mouse.move(*viewer.to_screen(70, 50, pane=0))
    box = viewer.page.locator("#stage").bounding_box()
    rows, columns = np.nonzero((viewer.take_screenshot() != before)[:, : int(box["x"] + box["width"])].any(axis=2))
    assert (columns.mean(), rows.mean()) == pytest.approx(viewer.to_screen(70, 50, pane=1), abs=2)
