"""Data sets made from labelled images, synthetic scenes or random rows."""

from tfpipe.tasks.generate.generation import Generated, Summary, generate, is_current
from tfpipe.tasks.generate.request import DataRequest

__all__ = ["DataRequest", "Generated", "Summary", "generate", "is_current"]
