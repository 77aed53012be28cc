import re
from pathlib import Path

import pytest
import torch

DOC_PATH = Path(__file__).parents[2] / "docs/torchvision.md"


def test_documented_examples_give_stated_results():
    torch.manual_seed(0)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, namespace)
    assert namespace["flow"].mean(dim=(0, 2, 3)).tolist() == pytest.approx([2, 0], abs=0.3)
    unaligned_error, aligned_error = (
        (namespace[name] - namespace["frames1"]).abs().mean() for name in ("frames2", "aligned")
    )
    assert aligned_error < unaligned_error / 4
    assert namespace["output2"].grad.any() and namespace["labels1"].dtype == torch.int64
