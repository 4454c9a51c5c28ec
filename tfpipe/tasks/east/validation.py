"""Scoring a detector in training, by running the `Detector` on the validation photos."""

from collections.abc import Iterator
from pathlib import Path

from tfpipe._common.parallel import map_in_order
from tfpipe.east.quads import draw_quads
from tfpipe.east.scaling import scaled
from tfpipe.east.types import Detections
from tfpipe.estimator import Hook, Run
from tfpipe.estimator.types import Metrics, WorkerShard
from tfpipe.inference.detector import Detector
from tfpipe.records import Records
from tfpipe.tasks.east.scoreboard import THRESHOLDS, Counts, count, scores_at
from tfpipe.tasks.east.transforms import record_image

_PICTURES = 2
_PICTURE_PX = 1600


class Validation(Hook):
    """As a hook, it draws what it found in the first photos for TensorBoard."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._found: dict[int, Detections] = {}

    def counts(self, detector: Detector, shard: WorkerShard) -> Iterator[Counts]:
        def counts_of(number: int) -> Counts:
            record = self._records[number]
            found = detector.candidates(record_image(record))
            if number < _PICTURES:
                self._found[number] = found
            return count(record["boxes/quads"], record["boxes/ignore"], found)

        index, shards = shard
        return map_in_order(counts_of, range(index, len(self._records), shards), detector.images_at_once)

    def after_evaluation(self, run: Run, metrics: Metrics) -> None:
        for number, (quads, scores) in self._found.items():
            image = record_image(self._records[number])
            scale = min(_PICTURE_PX / max(image.shape), 1)
            picture = draw_quads(scaled(image, scale), quads[scores >= metrics["box_threshold"]] * scale)
            run.write_image(f"detections/{number}", picture)


def metrics_at(counts: Counts, place: int) -> dict[str, float]:
    """At one of `THRESHOLDS`.

    The `loss` settles ties between equal scores. It is one minus the coverage's F, which rises before any box is exact
    enough to match.
    """
    scores = scores_at(counts, place)
    return {**scores, "loss": 1 - scores["coverage_hmean"], "box_threshold": place / len(THRESHOLDS)}


def score_model_file(path: Path, records: Records) -> dict[str, float]:
    """At the model's own threshold."""
    detector = Detector(path)
    each = list(Validation(records).counts(detector, (0, 1)))
    sums = {name: sum(counts[name] for counts in each) for name in each[0]}
    return metrics_at(sums, round(detector.decoding.box_threshold * len(THRESHOLDS)))
