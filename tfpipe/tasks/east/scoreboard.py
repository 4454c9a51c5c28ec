"""Matches gathered over a data set: the scores, what kind of text is missed, and precision against recall."""

import io
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.output_folder import write_output
from tfpipe.east.metric import cover, match, scores_from_counts
from tfpipe.east.quads import clockwise, fit_rectangles
from tfpipe.east.types import Detections, Flags, FloatArray, Quads

_SIZE_EDGES_PX = (12, 16, 24, 32, 64)
_ASPECT_EDGES = (2, 4, 8, 16)
THRESHOLDS = (np.arange(100) / 100).astype(np.float32)

Counts = Mapping[str, Any]
"""Sums over images: `boxes`, and arrays with an entry for each of `THRESHOLDS`."""


def count(quads: Quads, ignore: Flags, detections: Detections, thresholds: FloatArray = THRESHOLDS) -> Counts:
    """One image's counts, at each of the thresholds."""
    # Best first, so that a box under a threshold takes no match from one above it.
    detections = Detections._make(field[np.argsort(-detections.scores, kind="stable")] for field in detections)
    scores = detections.scores
    matches, coverage = match(quads, ignore, detections.quads), cover(quads, ignore, detections)
    counted = {
        "matched": scores[matches.correct],
        "detections": scores[matches.counted],
        "on_text": scores[coverage.on_text],
        "judged": scores[coverage.counted],
        "covered": coverage.found_at,
    }
    return {
        "boxes": len(matches.found),
        **{name: (own >= thresholds[:, None]).sum(axis=1) for name, own in counted.items()},
    }


def scores_at(counts: Counts, place: int) -> dict[str, float]:
    """By IoU and by coverage, at one of the thresholds."""
    own = {name: int(value if name == "boxes" else value[place]) for name, value in counts.items()}
    precision, recall = own["on_text"] / max(own["judged"], 1), own["covered"] / max(own["boxes"], 1)
    hmean = 2 * precision * recall / max(precision + recall, 1e-9)
    coverage = {"coverage_precision": precision, "coverage_recall": recall, "coverage_hmean": hmean}
    return scores_from_counts(own) | coverage


def best_place(counts: Counts, least: float = 0) -> int:
    """The place in `THRESHOLDS` of the threshold, from `least` up, with the best F by IoU."""
    curve = [scores_at(counts, place)["hmean"] for place in range(len(THRESHOLDS))]
    # Smoothed, since on a hundred images the highest single point is mostly luck.
    smooth = np.convolve(np.pad(curve, 2, "edge"), (1, 2, 3, 2, 1), "valid")
    smooth[least > THRESHOLDS] = -np.inf
    # Of equals the middle one, which has the most room on both sides.
    equals = np.flatnonzero(smooth >= smooth.max() - 1e-9)
    return int(equals[len(equals) // 2])


@dataclass(frozen=True)
class Scoreboard:
    images: int
    counts: Counts
    """After those for `THRESHOLDS`, each array has one more entry, for the threshold in use."""
    sides: FloatArray
    """[boxes, 2]: each real box's shorter and longer side."""
    found: Flags
    """[boxes]: whether a detection matched it."""
    has_scores: bool
    """False for joined lines and for result files without scores, where no threshold is better than another."""

    @classmethod
    def of_image(cls, quads: Quads, ignore: Flags, detections: Detections, threshold: float) -> "Scoreboard":
        counts = count(quads, ignore, detections, np.append(THRESHOLDS, np.float32(threshold)))
        # The protocol matches in the order of the results.
        chosen = match(quads, ignore, detections.quads[detections.scores >= threshold])
        counts["matched"][-1] = chosen.found.sum()
        sides = np.sort(fit_rectangles(clockwise(quads[~ignore]))[:, 2:4], axis=1)
        return cls(1, counts, sides, chosen.found, bool((detections.scores != 1).any()))

    @classmethod
    def joined(cls, boards: "list[Scoreboard]") -> "Scoreboard":
        return cls(
            images=sum(board.images for board in boards),
            counts={name: sum(board.counts[name] for board in boards) for name in boards[0].counts},
            sides=np.concatenate([board.sides for board in boards]),
            found=np.concatenate([board.found for board in boards]),
            has_scores=any(board.has_scores for board in boards),
        )

    def to_dict(self) -> dict[str, Any]:
        short, long = self.sides.T
        best = best_place(self.counts)
        return {
            **scores_at(self.counts, -1),
            "images": self.images,
            "matched": int(self.found.sum()),
            "boxes": len(self.found),
            "detections": int(self.counts["detections"][-1]),
            "best_threshold": best / len(THRESHOLDS) if self.has_scores else None,
            "best_hmean": scores_at(self.counts, best)["hmean"] if self.has_scores else None,
            "recall_by_size_px": self._recall_by(short, _SIZE_EDGES_PX),
            "recall_by_aspect": self._recall_by(long / np.maximum(short, 1), _ASPECT_EDGES),
        }

    def __str__(self) -> str:
        result = self.to_dict()
        lines = [
            "precision {precision:.6f}  recall {recall:.6f}  F {hmean:.6f}",
            "images: {images}, boxes found: {matched} of {boxes}, detections: {detections}",
            "coverage: precision {coverage_precision:.3f}  recall {coverage_recall:.3f}  F {coverage_hmean:.3f}",
        ]
        if self.has_scores:
            lines.append("best threshold on these images: {best_threshold:.2f}, with F {best_hmean:.3f}")
        lines = [line.format(**result) for line in lines]
        for title, key in (("shorter side in pixels", "recall_by_size_px"), ("aspect ratio", "recall_by_aspect")):
            lines.append(f"recall by {title}:")
            lines += [f"  {name:>9}  {part['recall']:.3f} of {part['boxes']}" for name, part in result[key].items()]
        return "\n".join(lines)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        curve = [scores_at(self.counts, place) for place in np.flatnonzero(self.counts["detections"][:-1]).tolist()]
        result = self.to_dict()
        figure = Figure(figsize=(5, 5), layout="constrained")
        axes = figure.subplots()
        recalls, precisions = [point["recall"] for point in curve], [point["precision"] for point in curve]
        axes.plot(recalls, precisions, label="at each box threshold")
        axes.plot(result["recall"], result["precision"], "o", label=f"as scored: F {result['hmean']:.3f}")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
        content = io.BytesIO()
        figure.savefig(content, format=path.suffix[1:].lower(), dpi=120)
        write_output(path, content.getvalue())

    def _recall_by(self, values: FloatArray, edges: tuple[int, ...]) -> dict[str, dict[str, float]]:
        inner = [f"{low}-{high}" for low, high in itertools.pairwise(edges)]
        names, bins = [f"under {edges[0]}", *inner, f"{edges[-1]} up"], np.digitize(values, edges)
        parts = {name: self.found[bins == number] for number, name in enumerate(names)}
        return {name: {"recall": float(part.mean()), "boxes": len(part)} for name, part in parts.items() if len(part)}
