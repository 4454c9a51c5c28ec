"""The cores and memory that this process may use, which in a container are less than the host has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from tfpipe._common.validation import require_positive

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for quota, period in _cgroup_settings("cpu.max"):
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def memory_limit_bytes() -> int:
    import psutil  # Here, since `--help` loads this module and would take a tenth longer.

    settings = [*_cgroup_settings("memory.max"), *_cgroup_settings("memory.limit_in_bytes", controller="memory")]
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in settings if limit.isdigit())])


def _cgroup_settings(name: str, controller: str = "") -> Iterator[list[str]]:
    """The words of one setting in this process's group and in each group above it, since all of them bind."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                setting = _CGROUP_ROOT / controller / folder / name
                if setting.exists():
                    yield setting.read_text().split()


def memory_budget_bytes(memory_mib: float | None = None) -> int:
    """The budget for prefetching and caches: by default a quarter of what this process may use."""
    if memory_mib is None:
        return memory_limit_bytes() // 4
    require_positive("memory_mib", memory_mib)
    return int(memory_mib * 2**20)
