"""TFRecord files without TensorFlow: writing, random access, checking and repair."""

from tfpipe.records.codec.framing import DamageError
from tfpipe.records.features import Feature
from tfpipe.records.inspection import write_dali_index
from tfpipe.records.manifest import Manifest, Shard, is_data_set
from tfpipe.records.random_access import Records
from tfpipe.records.reading.discovery import find_splits
from tfpipe.records.verification import repair, verify
from tfpipe.records.writing.shards import write, write_shard
from tfpipe.records.writing.staging import Staging

__all__ = [
    "DamageError",
    "Feature",
    "Manifest",
    "Records",
    "Shard",
    "Staging",
    "find_splits",
    "is_data_set",
    "repair",
    "verify",
    "write",
    "write_dali_index",
    "write_shard",
]
