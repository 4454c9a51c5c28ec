import subprocess
import sys
from importlib.util import find_spec

import pytest

from tools.doc_examples import ROOT, blocks


@pytest.mark.parametrize("library", ["torch", "grain"])
def test_the_manuals_loader_runs_on_the_real_library(library, tmp_path):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    page = ROOT / "docs/records.md"
    (example,) = (block for block in blocks(page, "py") if f"import {library}\n" in block)
    subprocess.run([sys.executable, "-c", blocks(page, "python")[0] + example], cwd=tmp_path, check=True, timeout=300)
