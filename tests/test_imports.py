import graphlib
import subprocess
import sys
from pathlib import Path

import grimp


def test_the_import_contracts_in_pyproject_hold():
    # In a process of its own, since import-linter disables every logger that exists.
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_modules_import_each_other_in_a_circle_not_even_for_types():
    graph = grimp.build_graph("tfpipe", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tfpipe.memory.report.report" in imports["tfpipe.cli.memory"]  # An import for types alone.
    graphlib.TopologicalSorter(imports).prepare()  # Raises CycleError, which lists the circle.
