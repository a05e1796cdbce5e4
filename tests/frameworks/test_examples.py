import os
import runpy
from pathlib import Path

import pytest
from support.torch_calls import results_and_gradients, torch

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {
    "moe_routing": dict(tokens=40, width=8, experts=32),  # leaves some experts idle
    "unpad_sequences": dict(batch=4, length=9, width=8),
    "graph_attention": dict(nodes=9, edges=30, width=8),
    "score_filter": dict(anchors=500, classes=91),
    "voxel_grid": dict(count=3000, width=2),
}


@pytest.mark.parametrize("name", SMALL)
def test_both_versions_agree(device, name):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    inputs = example["make_inputs"](device, **SMALL[name])
    expected = results_and_gradients(example["plain"], inputs)
    assert all(output.numel() for output in expected[0])
    found = results_and_gradients(example["with_phi"], inputs)
    # The NumPy kernels round their sums differently from PyTorch.
    slack = {"rtol": 1e-4, "atol": 1e-5} if os.environ.get("TEST_WITHOUT_EXTENSIONS") else {}
    torch.testing.assert_close(found, expected, **slack)
