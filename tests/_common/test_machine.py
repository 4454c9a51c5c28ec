import pytest

from tfpipe._common import machine


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": "1073741824"}),
        ("0::/", {"memory.max": "1073741824"}),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": "1073741824"}),
    ],
)
def test_a_containers_limits_bind_wherever_they_are_set(tmp_path, monkeypatch, own_groups, files):
    for name, content in (files | {"own": own_groups + "\n0::/", "cpu.max": "50000 100000"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert (machine.memory_limit_bytes(), machine.usable_cores()) == (1 << 30, 1)
