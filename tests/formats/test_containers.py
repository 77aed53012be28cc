import subprocess
import sys
import warnings

import numpy as np
import pytest
import tifffile

from solune.errors import SoluneError
from solune.formats.containers import SUFFIXES, open_clips
from solune.formats.decoding import UNSUPPORTED_SUFFIXES
from solune.formats.images import read_image
from tests.footage.samples import make_noise


@pytest.mark.parametrize("name", ["cells.ND2", "phone.heic", "heart.nii.gz", "raw.nef", "frames.npz"])
@pytest.mark.parametrize("read", [open_clips, read_image])
def test_unsupported_format_error_has_conversion_hint(tmp_path, name, read):
    tifffile.imwrite(tmp_path / name, make_noise((8, 8)))  # as the thumbnail that a raw photograph begins with
    with pytest.raises(SoluneError, match=r"format is unsupported; .*(TIFF|\.npy)") as exception_info:
        read(tmp_path / name)
    assert "damaged" not in str(exception_info.value)


def test_unknown_format_is_not_reported_as_damaged(tmp_path):
    (tmp_path / "a.xyz").write_bytes(b"some camera's own header" + bytes(200))
    (still,) = open_clips(tmp_path / "a.xyz")
    with pytest.raises(SoluneError, match="format is unsupported; convert"):
        next(still.read(range(1)))


def test_no_suffix_is_both_read_and_unsupported():
    assert not SUFFIXES & UNSUPPORTED_SUFFIXES.keys()


def test_warning_filters_are_restored_between_frames(tmp_path):
    np.save(tmp_path / "a.npy", make_noise((5, 20, 20)))
    before = list(warnings.filters)
    for _ in open_clips(tmp_path / "a.npy")[0].read(range(2)):
        assert warnings.filters == before


def test_codecs_are_imported_lazily():
    code = (
        "import sys, solune.footage, solune.formats.containers, solune.formats.video_writer, solune.formats.flow;"
        "print(*{'av', 'h5py', 'imagecodecs', 'OpenEXR', 'pydicom', 'torch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []
