"""An audit as a person reads it."""

from typing import Any

from tfpipe.sources.audit.findings import Audit
from tfpipe.sources.problems import counted, listing, printable

_TITLES = {
    "text_size_px": "Text size (short side, px)",
    "angle_degrees": "Angle (degrees counter-clockwise)",
    "aspect": "Aspect (long side over short)",
}
_BAR_CHARACTERS = 40


def as_text(audit: Audit) -> str:
    summary = audit.summary()
    images = f"{counted(summary['images'], 'image')}, {summary['images_without_text']:,} without text"
    counts = [printable(f"{source}: read as {format}") for source, format in audit.formats.items()]
    counts.append(images + (f"; {audit.unusable:,} more cannot be used" if audit.unusable else ""))
    counts.append(f"{counted(audit.counts.total, 'box')}: {audit.counts}")
    sections = ["\n".join(counts)]
    if audit.counts.usable or audit.counts.too_small:
        sections += [_histogram(_TITLES[name], bins) for name, bins in audit.histograms.items()]
    # Errors come last, where a terminal leaves them in sight.
    for severity in ("warning", "error"):
        if problems := [problem for problem in audit.problems if problem.severity == severity]:
            sections.append(f"{counted(len(problems), severity)}:\n{listing(problems)}")
    return "\n\n".join(sections if audit.problems else [*sections, "No problems found."])


def _histogram(title: str, bins: list[dict[str, Any]]) -> str:
    most = max(1, *(bin["boxes"] for bin in bins))
    lines = [title]
    for bin in bins:
        span = f"{bin['from']:g} and up" if bin["to"] is None else f"{bin['from']:g} to {bin['to']:g}"
        bar = "#" * -(-bin["boxes"] * _BAR_CHARACTERS // most)
        lines.append(f"  {span:>10} {bin['boxes']:>8,} {bar}".rstrip())
    return "\n".join(lines)
