import subprocess
import sys
from pathlib import Path

ASK_FOR_A_BATCH = """
import pathlib, sys
from tools.gpu_training.crops import Batches, load_corpus
with Batches(lambda: load_corpus(pathlib.Path(sys.argv[1]), 1), batch_size=1, workers=1, seed=0).next():
    pass
"""


def test_a_corpus_that_cannot_be_read_ends_the_run_with_its_cause(tmp_path):
    # In a process of its own, since `Batches` forks.
    command = [sys.executable, "-c", ASK_FOR_A_BATCH, tmp_path]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert str(tmp_path / "street") in result.stderr
    assert "the processes that make the crops have ended" in result.stderr
