"""Is it a leak, of what kind, and where? Record, judge, locate and report, for any iterable, loop or process."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_names

if TYPE_CHECKING:
    from tfpipe.memory.by_epoch import check_epochs as check_epochs
    from tfpipe.memory.callback import MemoryCallback as MemoryCallback
    from tfpipe.memory.checking import assert_no_leak as assert_no_leak
    from tfpipe.memory.checking import check as check
    from tfpipe.memory.outside import watch as watch
    from tfpipe.memory.report import Report as Report
    from tfpipe.memory.report_files import write_report as write_report
    from tfpipe.memory.watcher import Watcher as Watcher

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "MemoryCallback": "tfpipe.memory.callback",
        "Report": "tfpipe.memory.report",
        "Watcher": "tfpipe.memory.watcher",
        "assert_no_leak": "tfpipe.memory.checking",
        "check": "tfpipe.memory.checking",
        "check_epochs": "tfpipe.memory.by_epoch",
        "watch": "tfpipe.memory.outside",
        "write_report": "tfpipe.memory.report_files",
    },
)
