import numpy as np
import pytest

from tfpipe.records import Feature, write


class Noise:
    """Gives each record's id, and a number drawn from its key."""

    outputs = {"id": Feature("int64"), "noise": Feature("float64")}  # noqa: RUF012

    def __call__(self, records, keys):
        return {"id": np.array([r["id"] for r in records]), "noise": np.array([key.rng().random() for key in keys])}


@pytest.fixture
def noise():
    return Noise()


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """A data set of ids from `first`, which tests share and so must not change."""
    made = {}

    def make(count, shards=1, compression=None, first=0):
        if (key := (count, shards, compression, first)) not in made:
            made[key] = tmp_path_factory.mktemp("numbered") / "data"
            write({"id": np.arange(first, first + count)}, made[key], shards=shards, compression=compression)
        return made[key]

    return make


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """Seven records with every way of storing a feature."""
    folder = tmp_path_factory.mktemp("varied") / "data"
    examples = [
        {
            "id": row,
            "quads": np.full((row % 3, 4, 2), row, np.float32),
            "flags": [True] * (row % 3),
            "texts": ["é\0"] * (row % 2),
            "name": f"row {row}",
            "image": np.full((row + 1, 7 - row, 3), row, np.uint8),
            "sound": np.full((2, row), 2**32 - 1, np.uint32),
            "wide": np.float64([0.1, row]),
            "big": np.uint64(2**64 - 1 - row),
            "day": np.datetime64(row, "D"),
        }
        for row in range(7)
    ]
    write(examples, folder, shards=2)
    return folder


@pytest.fixture(scope="session")
def comparable():
    """Batches from any of the readers as lists, with text and times as TensorFlow gives them."""

    def listed(values):
        array = np.asarray(values)
        if array.dtype == object:
            return array.shape, [item.encode() if isinstance(item, str) else item for item in array.flat]
        array = array.view(np.int64) if array.dtype.kind == "M" else array
        return array.dtype, array.shape, array.tolist()

    return lambda batches: [{name: listed(values) for name, values in batch.items()} for batch in batches]
