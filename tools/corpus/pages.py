"""Pages of PDFs as they look on a screen, from a scanner and from a fax."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import pypdfium2

from tfpipe.east.quads import fit_rectangles
from tfpipe.east.scaling import scaled
from tfpipe.sources.images import encode_image, read_image
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import camera

_PAGES_OF_A_FILE = 14
_BOX_HEIGHTS_PER_CAP = 1.4


def pages(folder: Path) -> Iterator[Sample]:
    """A few pages of each file, so that no long manual outweighs the forms."""
    for path in sorted(folder.glob("*.pdf")):
        rng = Random(path.name)
        with tempfile.TemporaryDirectory() as scratch:
            whole, excerpt = pypdfium2.PdfDocument(path), pypdfium2.PdfDocument.new()
            excerpt.import_pages(whole, sorted(rng.sample(range(len(whole)), min(len(whole), _PAGES_OF_A_FILE))))
            excerpt.save(Path(scratch) / path.name)
            for sample in read_labels(Path(scratch) / path.name):
                if not sample.ignore.all():
                    yield from damaged_copies(rng, sample)


def damaged_copies(rng: Random, sample: Sample) -> Iterator[Sample]:
    page = read_image(sample.image)
    cap_px = float(np.median(fit_rectangles(sample.quads[~sample.ignore])[:, 3])) / _BOX_HEIGHTS_PER_CAP
    for kind in ("faxed", rng.choice(("clean", "scanned"))):
        image, scale = page.copy(), rng.uniform(0.55, 1)
        if kind == "faxed":
            camera.fax(rng, image, cap_px)
        elif kind == "scanned":
            camera.light_unevenly(rng, image, darkest=0.7)
            camera.blur(rng, image, most_px=1.2)
            camera.add_sensor_noise(rng, image)
        encoded = encode_image(scaled(image, scale), ".jpg", rng.randint(60, 95))
        name = f"{Path(sample.name).stem}-{kind}.jpg"
        yield Sample(name, encoded, sample.quads * np.float32(scale), sample.ignore, sample.texts)
