import pytest
from hypothesis import given
from hypothesis import strategies as st

from solune.errors import SoluneError
from solune.formats.units import parse_interval, parse_pixel_size

FIFTY_MICRONS = ["50um", "50 µm", "50μm", " 0.05 mm ", "0,05mm", ".05mm/px", "5e-5m", "50 microns", "20px/mm"]
FIFTY_MICRONS += ["20 pixels per mm", "1/20 mm", "50\N{NO-BREAK SPACE}um per pixel", "50000nm"]
TWO_MILLISECONDS = ["2ms", "2 msec", "0,002 s", "2000us", "2000µs", "500Hz", "500 hz", "0.5kHz", "500fps", "500 FPS"]
TWO_MILLISECONDS += ["1/500s", "500/s", "500 frames/s", "500 frames per second", "2 ms/frame"]


@pytest.mark.parametrize("text", FIFTY_MICRONS)
def test_length_spellings(text):
    assert parse_pixel_size(text) == pytest.approx((5e-5,))


@pytest.mark.parametrize("text", ["1x2mm", "1mm x 2mm", "1000um×0.2cm", "1mm/px x 2mm/px"])
def test_width_comes_before_height(text):
    assert parse_pixel_size(text) == pytest.approx((1e-3, 2e-3))


@pytest.mark.parametrize("text", TWO_MILLISECONDS)
def test_time_and_rate_spellings(text):
    assert parse_interval(text) == pytest.approx(0.002)


@pytest.mark.parametrize("text", ["", "0.05", 0.05, "2ms", "3px", "-1mm", "0mm", "1/0mm", "1e999m", "1x2x3mm", "2 mm²"])
def test_invalid_length_is_rejected(text):
    with pytest.raises(SoluneError, match="`pixel_size`: expected a length"):
        parse_pixel_size(text)


@pytest.mark.parametrize("text", ["2", "2m", "2 mS", "60rpm", "0Hz", "fast", "2 frames"])
def test_invalid_time_is_rejected(text):
    with pytest.raises(SoluneError, match="`interval`: expected a time"):
        parse_interval(text)


def test_ambiguous_comma_is_rejected():
    with pytest.raises(SoluneError, match=r"write 1,500 as 1500 or as 1\.500"):
        parse_interval("1,500 Hz")


@given(st.floats(1e-6, 1e6))
def test_a_rate_is_the_inverse_of_a_time(value):
    assert parse_interval(f"{value}kHz") * parse_interval(f"{value}ms") == pytest.approx(1e-6)
