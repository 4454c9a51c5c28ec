"""`evaluate`: a detector, or its result files, against labelled images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.inference.detector import IMAGES_AT_ONCE, Detector
from tfpipe.parallel import map_in_order
from tfpipe.progress import progress
from tfpipe.sources.pictures import check_picture_name, refuse_to_overwrite
from tfpipe.sources.sample import Sample
from tfpipe.tasks.east.result_reader import read_results
from tfpipe.tasks.east.samples import read_samples
from tfpipe.tasks.east.scoreboard import Scoreboard

_PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def evaluate(
    data: PathLike,
    model: PathLike | None = None,
    *,
    results: PathLike | None = None,
    plot: PathLike | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    **detector_options: Any,
) -> Scoreboard:
    """`data` is labelled images or shards. With `results`, a folder or zip of ICDAR result files, no model is run."""
    if results is not None and (model is not None or detector_options.keys() - {"box_threshold"}):
        raise InputError("--results scores files that are there already; leave out the model and its options.")
    if plot is not None:
        check_picture_name(plot, _PLOT_SUFFIXES)
    samples = read_samples(data, images=images, format=format, classes=classes)
    if plot is not None:
        refuse_to_overwrite(plot, samples)
    if results is not None:
        found = read_results(Path(results), [sample.name for sample in samples])
        threshold = detector_options.get("box_threshold", 0.0)
        if threshold and all((boxes.scores == 1).all() for boxes in found):
            raise InputError(f"{results}: its lines hold no scores to compare with --threshold; leave that out.")
        pairs = zip(samples, found, strict=True)
        boards = [Scoreboard.of_image(sample.quads, sample.ignore, boxes, threshold) for sample, boxes in pairs]
    else:
        detector, boards = Detector(model, **detector_options), []

        def score(sample: Sample) -> Scoreboard:
            candidates = detector.candidates(sample.image)
            return Scoreboard.of_image(sample.quads, sample.ignore, candidates, detector.decoding.box_threshold)

        with progress("evaluating", len(samples)) as advance:
            for board in map_in_order(score, samples, IMAGES_AT_ONCE):
                boards.append(board)
                advance()
    scoreboard = Scoreboard.joined(boards)
    if plot is not None:
        scoreboard.plot(Path(plot))
    return scoreboard
