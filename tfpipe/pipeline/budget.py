"""The one memory budget. It sizes prefetching and caches, and never changes order."""

from tfpipe.machine import memory_limit_bytes
from tfpipe.requirements import require_positive


def memory_budget_bytes(memory_mib: float | None = None) -> int:
    """By default a quarter of what this process may use, which in a container is the container's limit."""
    if memory_mib is None:
        return memory_limit_bytes() // 4
    require_positive("memory_mib", memory_mib)
    return int(memory_mib * 2**20)
