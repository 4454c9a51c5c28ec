"""Batches that follow the plan: as a `tf.data.Dataset`, or as NumPy arrays without TensorFlow."""

from tfpipe._common.machine import memory_budget_bytes
from tfpipe.pipeline.collate import Transform
from tfpipe.pipeline.feeding import Feed, feed
from tfpipe.pipeline.sampler import Sampler
from tfpipe.pipeline.tf.error_relay import original_errors
from tfpipe.pipeline.tf.reading import read
from tfpipe.plan import RecordKey

__all__ = ["Feed", "RecordKey", "Sampler", "Transform", "feed", "memory_budget_bytes", "original_errors", "read"]
