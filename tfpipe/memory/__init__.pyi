from .callback import MemoryCallback as MemoryCallback
from .checking import assert_no_leak as assert_no_leak
from .checking import check as check
from .checking import check_epochs as check_epochs
from .process_watch import watch as watch
from .report.files import write_report as write_report
from .report.report import Report as Report
from .watcher import Watcher as Watcher
