"""Data sets made from labelled images, synthetic scenes or random rows."""

from tfpipe.tasks.generate.generation import Summary, generate, is_current
from tfpipe.tasks.generate.request import DataRequest

__all__ = ["DataRequest", "Summary", "generate", "is_current"]
