import functools
import json

import pytest

from tfpipe.cli.app import _COMMANDS
from tools.benchmarks import records
from tools.benchmarks.__main__ import all_tables
from tools.benchmarks.harness import Call, Command, Table, print_table
from tools.benchmarks.record_inputs import FEW_ROWS
from tools.benchmarks.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, None)


def test_every_command_is_timed():
    rows = [row for _, table in all_tables() for row in table.rows]
    timed = {row.words[0] for row in rows if isinstance(row, Command)}
    # The service never exits, so it is timed through its reader.
    timed |= {"data-service" for row in rows if "`tfpipe data-service`" in row.name}
    assert timed >= {name.replace("_", "-") for name in _COMMANDS}


def test_a_table_has_a_figure_for_each_row_and_names_a_missing_peer(workspace, capsys):
    rows = [Call("ours", records.one_by_one, FEW_ROWS.stored), Call("theirs", json.loads, peer="no_such_module")]
    print_table(Table("Title", rows, "Records"), workspace)
    _, _, ours, theirs, _ = capsys.readouterr().out.splitlines()
    speed, peak_mib = (float(cell.replace(",", "")) for cell in ours.split("|")[2:4])
    assert speed > 0
    assert peak_mib > 20
    assert "not installed" in theirs


def test_a_row_that_fails_gives_no_figure(workspace):
    with pytest.raises(RuntimeError, match="no TFRecord file"):
        Command("fails", "inspect", "absent").measure(workspace)
    with pytest.raises(RuntimeError, match="JSONDecodeError"):
        Call("fails", functools.partial(json.loads, "")).measure(workspace)
