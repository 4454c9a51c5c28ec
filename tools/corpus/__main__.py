"""Writes the bundled model's real documents, backgrounds and hard negatives as folders of labelled images."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from tfpipe.sources.images import find_images
from tfpipe.sources.sample import Sample
from tools.corpus.backgrounds import backgrounds
from tools.corpus.pages import pages
from tools.corpus.patterns import patterns
from tools.corpus.receipts import receipts


def save(samples: Iterable[Sample], out: Path) -> None:
    out.mkdir(parents=True)
    for sample in samples:
        image = out / Path(sample.name).name
        image.write_bytes(sample.image if isinstance(sample.image, bytes) else sample.image.read_bytes())
        rows = (
            ",".join([*(f"{value:.1f}" for value in quad.ravel()), "###" if flagged else "word"])
            for quad, flagged in zip(sample.quads, sample.ignore, strict=True)
        )
        (out / f"gt_{image.stem}.txt").write_text("\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.corpus", description=__doc__)
    parser.add_argument("kind", choices=("receipts", "pages", "backgrounds", "patterns"))
    parser.add_argument(
        "source", type=Path, help="SROIE's folder of img, box and key, a folder of PDFs or photos, or a model"
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--hold-out", type=Path, nargs="+", default=[], help="folders of receipts to leave out")
    arguments = parser.parse_args()
    held_out = [path for folder in arguments.hold_out for path in find_images(folder)]
    makers = {
        "receipts": lambda source: receipts(source, held_out),
        "pages": pages,
        "backgrounds": backgrounds,
        "patterns": patterns,
    }
    save(makers[arguments.kind](arguments.source), arguments.out)


if __name__ == "__main__":
    main()
