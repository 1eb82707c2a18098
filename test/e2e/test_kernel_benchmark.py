"""The modules of bench/kernels.py must time what its tables say."""

import json
import sys

import pytest
from harness.tools import COMPILE, ROOT, succeed


@pytest.mark.parametrize(
    ("group", "kernels"),
    [
        ("linears", {"7168x18432": "marlin", "11008x2048": "marlin", "10944x2048": "fallback"}),
        ("experts", {"2048x2816": "marlin", "1408x2048": "marlin"}),
        ("attention", {}),
        ("sparse", {}),
    ],
)
def test_each_case_is_a_launch_of_its_own(tmp_path, group, kernels):
    module, report = tmp_path / "module.mlir", tmp_path / "report.json"
    module.write_text(succeed(sys.executable, ROOT / "bench/kernels.py", "--print", group).stdout)
    succeed(COMPILE, module, "--arch", "sm_90", "--report", report, "--dump-ir", tmp_path / "dump")
    assert kernels.items() <= {row["name"]: row["kernel"] for row in json.loads(report.read_text())["linears"]}.items()
    plan = max((tmp_path / "dump").glob("*.mlir")).read_text()
    shared_grids = [text.split("}\n")[0] for text in plan.split("plan.together {")[1:]]
    assert not [grid for grid in shared_grids if "matvec" in grid or "attention" in grid]
