import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_rgcn_learns_from_trained_vectors(tmp_path):
    pytest.importorskip(
        "torch_geometric", reason="torch-geometric is not installed (the pyg extra)"
    )
    script = Path(__file__).parents[2] / "examples" / "rgcn.py"
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"accuracy: ([\d.]+)", done.stdout)[1]) > 0.6  # guessing gives 0.2
