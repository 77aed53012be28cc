import re
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from solune import SoluneError
from solune.jobs.flow import compact
from solune.jobs.flow.reader import open_results
from tests.jobs.fake import run_flow

SIDE_LENGTHS = st.integers(1, 6)
VALUES = st.floats(-1e5, 1e5, width=32) | st.just(np.nan)


@given(arrays(np.float32, st.tuples(SIDE_LENGTHS, SIDE_LENGTHS, st.just(2)), elements=VALUES))
def test_quantization_error_is_bounded_and_nan_is_kept(values):
    compact.write_pair(Path("a.piece"), {"flow": values})
    expected = np.where(np.isnan(values).any(axis=-1, keepdims=True), np.float32("nan"), values)
    actual = compact.read_pair(Path("a.piece"), 0)["flow"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1 / 64, strict=True)


def test_flow_out_of_range_is_rejected():
    with pytest.raises(SoluneError, match="holds values up to"):
        compact.write_pair(Path("a.piece"), {"flow": np.full((2, 2, 2), 1e8)})


def test_documented_h5py_code_reads_the_format(estimator):
    estimator.gain = (0.37, -1.91)
    assert run_flow("frames -o clip.h5") == 0
    manual = (Path(__file__).parents[2] / "docs/bulk.md").read_text()
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "h5py" in block]
    namespace = {}
    exec(code, namespace)
    np.testing.assert_array_equal(namespace["flow"], open_results("clip.h5")["0"][namespace["index"]].flow)


def test_a_full_disk_is_an_error_and_leaves_no_file():
    noise = np.random.default_rng(0).normal(0, 9, (200, 200, 2))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size_limit in (100, 5_000, 50_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            with pytest.raises(SoluneError, match="cannot be written"):
                compact.write_pair(Path("out/a.piece"), {"flow": noise})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not any(Path("out").iterdir())


def test_invalid_files_are_rejected_with_their_cause():
    assert run_flow("frames -o clip.h5") == 0
    Path("cut.h5").write_bytes(Path("clip.h5").read_bytes()[:-100])
    with h5py.File("clip.h5", "r+") as file:
        file.attrs["version"] = 3
    h5py.File("other.h5", "w").close()
    causes = {
        "cut.h5": "damaged",
        "clip.h5": "unsupported format version 3",
        "other.h5": "not one of solune's",
        "frames": "not a results directory",
    }
    for name, cause in causes.items():
        with pytest.raises(SoluneError, match=cause):
            open_results(name)
