"""Matches gathered over a data set: the scores, what kind of text is missed, and precision against recall."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.east.metric import match, scores_from_counts
from tfpipe.east.quads import clockwise, fit_rectangles
from tfpipe.east.types import Detections, Flags, FloatArray, Quads
from tfpipe.files import atomic_path

_SIZE_EDGES_PX = (12, 16, 24, 32, 64)
_ASPECT_EDGES = (2, 4, 8, 16)


@dataclass(frozen=True)
class Scoreboard:
    images: int
    detections: int
    sides: FloatArray
    """[boxes, 2]: each real box's shorter and longer side."""
    found: Flags
    scores: FloatArray
    """Of every detection that counts, those under the threshold too."""
    correct: Flags

    @classmethod
    def of_image(cls, quads: Quads, ignore: Flags, detections: Detections, threshold: float) -> "Scoreboard":
        confident = detections.scores >= threshold
        every = match(quads, ignore, detections.quads)
        chosen = every if confident.all() else match(quads, ignore, detections.quads[confident])
        sides = np.sort(fit_rectangles(clockwise(quads[~ignore]))[:, 2:4], axis=1)
        curve = detections.scores[every.counted], every.correct[every.counted]
        return cls(1, int(chosen.counted.sum()), sides, chosen.found, *curve)

    @classmethod
    def joined(cls, boards: "list[Scoreboard]") -> "Scoreboard":
        images, detections, *arrays = zip(*(vars(board).values() for board in boards), strict=True)
        return cls(sum(images), sum(detections), *map(np.concatenate, arrays))

    def to_dict(self) -> dict[str, Any]:
        counts = {"matched": int(self.found.sum()), "boxes": len(self.found), "detections": self.detections}
        short, long = self.sides.T
        return {
            **scores_from_counts(counts),
            "images": self.images,
            **counts,
            "recall_by_size_px": self._recall_by(short, _SIZE_EDGES_PX),
            "recall_by_aspect": self._recall_by(long / np.maximum(short, 1), _ASPECT_EDGES),
        }

    def __str__(self) -> str:
        result = self.to_dict()
        lines = [
            "precision {precision:.6f}  recall {recall:.6f}  F {hmean:.6f}".format(**result),
            "images: {images}, boxes found: {matched} of {boxes}, detections: {detections}".format(**result),
        ]
        for title, key in (("shorter side in pixels", "recall_by_size_px"), ("aspect ratio", "recall_by_aspect")):
            lines.append(f"recall by {title}:")
            lines += [f"  {name:>9}  {part['recall']:.3f} of {part['boxes']}" for name, part in result[key].items()]
        return "\n".join(lines)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        order = np.argsort(-self.scores, kind="stable")
        # A threshold cannot part detections of equal score.
        ends = np.flatnonzero(np.diff(self.scores[order], append=-1))
        matched = np.cumsum(self.correct[order])[ends]
        result = self.to_dict()
        figure = Figure(figsize=(5, 5), layout="constrained")
        axes = figure.subplots()
        axes.plot(matched / max(len(self.found), 1), matched / (ends + 1), label="at each box threshold")
        axes.plot(result["recall"], result["precision"], "o", label=f"as scored: F {result['hmean']:.3f}")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
        with atomic_path(path) as staged:
            figure.savefig(staged, dpi=120)

    def _recall_by(self, values: FloatArray, edges: tuple[int, ...]) -> dict[str, dict[str, float]]:
        inner = [f"{low}-{high}" for low, high in itertools.pairwise(edges)]
        names, bins = [f"under {edges[0]}", *inner, f"{edges[-1]} up"], np.digitize(values, edges)
        parts = {name: self.found[bins == number] for number, name in enumerate(names)}
        return {name: {"recall": float(part.mean()), "boxes": len(part)} for name, part in parts.items() if len(part)}
