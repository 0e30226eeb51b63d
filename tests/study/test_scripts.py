"""The research scripts run as a user would run them."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "notebooks"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "result", "rows"),
    [("coverage_curve_on_dask", "curve", 8), ("compare_estimators", "estimators", 11)],
)
def test_the_quick_setting(tmp_path, script, result, rows):
    if "dask" in script:
        pytest.importorskip("distributed")
    command = [sys.executable, SCRIPTS / f"{script}.py", "--quick", "--out", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0 and "Warning" not in run.stderr, run.stderr
    table = pd.read_csv(tmp_path / f"{result}.csv")
    assert len(table) == rows and not table["failures"].any()
    assert "By method" in (tmp_path / f"{result}.html").read_text()
