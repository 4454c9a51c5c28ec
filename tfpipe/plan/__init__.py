"""Who reads which record, in which order. It is arithmetic alone: no files and no TensorFlow."""

from tfpipe.plan.keys import RecordKey, Slot
from tfpipe.plan.plan import Plan
from tfpipe.plan.settings import LastBatch, Order
from tfpipe.plan.stream import Extent, Window

__all__ = ["Extent", "LastBatch", "Order", "Plan", "RecordKey", "Slot", "Window"]
