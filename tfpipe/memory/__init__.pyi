from .by_epoch import check_epochs as check_epochs
from .callback import MemoryCallback as MemoryCallback
from .checking import assert_no_leak as assert_no_leak
from .checking import check as check
from .outside import watch as watch
from .report import Report as Report
from .report_files import write_report as write_report
from .watcher import Watcher as Watcher
