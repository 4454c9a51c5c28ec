import numpy as np
import PIL.Image
import pytest

import tfpipe
from tfpipe.east.augment import Augmentation
from tfpipe.frameworks import tf
from tfpipe.tasks.east import transforms
from tfpipe.tasks.east.dataset import training_input
from tfpipe.tasks.generate import DataRequest, generate

SIZES = [(70, 130), (96, 64), (33, 33), (150, 201), (64, 64)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number, size in enumerate(SIZES):
        image = PIL.Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8))
        (image.convert("L") if number == 4 else image).save(folder / f"{number}.{'png' if number == 1 else 'jpg'}")
        (folder / f"{number}.txt").write_text("2,2,30,4,30,16,2,14,word\n2,22,30,22,30,30,2,30,###\n" * (number != 2))
    return folder


@pytest.fixture(scope="module", params=["RBOX", "QUAD"])
def shards(request, photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("shards") / "data"
    generate(DataRequest(photos, files=2, geometry=request.param), out)
    return out


def arrays(dataset):
    return [
        {"images": np.asarray(images)} | {key: np.asarray(value) for key, value in maps.items()}
        for images, maps in dataset
    ]


def assert_same(first, second):
    assert len(first) == len(second) > 0
    for one, other in zip(first, second, strict=True):
        assert one.keys() == other.keys()
        for name in one:
            np.testing.assert_array_equal(one[name], other[name], name, strict=True)


def test_stored_maps_equal_rebuilt_maps_and_padding_is_masked(shards, photos):
    records = tfpipe.Records(shards)
    (batch,) = arrays(tfpipe.east_dataset(shards, 5, augment=False))
    assert batch["images"].shape == (5, 160, 224, 3)
    for row, (height, width) in enumerate(SIZES):
        record = records[row]
        image = PIL.Image.open(photos / record["image/name"]).convert("RGB")
        np.testing.assert_array_equal(batch["images"][row, :height, :width], image)
        maps = tfpipe.make_maps(
            record["boxes/quads"], record["boxes/ignore"], (height, width), records.metadata["geometry"]
        )
        for name, rebuilt in maps._asdict().items():
            np.testing.assert_array_equal(batch[name][row, : rebuilt.shape[0], : rebuilt.shape[1]], rebuilt)
            assert np.count_nonzero(batch[name][row]) == np.count_nonzero(rebuilt)


def test_stock_tensorflow_parses_the_shards(shards):
    features = {"image/encoded": tf.io.FixedLenFeature((), tf.string), "boxes/quads": tf.io.VarLenFeature(tf.float32)}
    files = sorted(map(str, shards.glob("*.tfrecords")))
    examples = [tf.io.parse_single_example(record, features) for record in tf.data.TFRecordDataset(files)]
    assert [tuple(tf.io.decode_image(example["image/encoded"]).shape[:2]) for example in examples] == SIZES
    assert examples[0]["boxes/quads"].values.numpy()[:8].tolist() == [2, 2, 30, 4, 30, 16, 2, 14]


@pytest.mark.parametrize("augment", [False, True])
def test_the_numpy_reader_gives_the_same_batches(shards, augment):
    options = {"size": 64, "augment": augment, "shuffle": True, "seed": 3, "epochs": 2}
    without = tfpipe.east_dataset(shards, 2, tensorflow=False, **options)
    assert_same(arrays(tfpipe.east_dataset(shards, 2, **options)), arrays(without))


@pytest.mark.parametrize("augment", [False, True])
def test_rows_that_pad_the_last_batch_teach_nothing(shards, augment):
    last = arrays(tfpipe.east_dataset(shards, 4, size=64, augment=augment, last_batch="pad"))[-1]
    assert last["valid"].tolist() == [True, False, False, False]
    assert last["mask"][0].any()
    assert not last["mask"][1:].any()


def test_crops_are_fresh_each_epoch_and_resume_exactly_on_any_number_of_threads(shards):
    options = {"size": (32, 64), "epochs": 8}
    whole = arrays(tfpipe.east_dataset(shards, 5, threads=1, **options))
    assert {batch["images"].shape[1] for batch in whole} == {32, 64}
    assert len({batch["images"].tobytes() for batch in whole}) == 8
    assert_same(arrays(tfpipe.east_dataset(shards, 5, threads=3, start_batch=3, **options)), whole[3:])


@pytest.mark.parametrize(("memory_mib", "kept"), [(None, 5), (0.05, 3)])
def test_the_cache_changes_no_batch_and_keeps_to_its_budget(shards, monkeypatch, memory_mib, kept):
    expected = arrays(tfpipe.east_dataset(shards, 5, size=64, epochs=3))
    decoded, decode = [], transforms.read_image
    monkeypatch.setattr(transforms, "read_image", lambda content: decoded.append(content) or decode(content))
    options = {"cache": "memory", "memory_mib": memory_mib, "threads": 1, "tensorflow": False}
    assert_same(arrays(tfpipe.east_dataset(shards, 5, size=64, epochs=3, **options)), expected)
    assert len(decoded) == kept + 3 * (5 - kept)


def test_stored_crops_are_read_as_they_are_by_default(photos, tmp_path):
    generate(DataRequest(photos, crops=2, augmentation=Augmentation(sizes=(64,))), tmp_path / "crops")
    first, second = arrays(tfpipe.east_dataset(tmp_path / "crops", 10, epochs=2))
    assert first["images"].shape == (10, 64, 64, 3)
    assert_same([first], [second])
    assert_same([first], arrays(tfpipe.east_dataset(tmp_path / "crops", 10, tensorflow=False)))


def test_training_takes_fresh_crops_straight_from_the_feed(shards):
    batches = training_input(shards, 5, augment=True, tensorflow=True, size=64)
    assert not isinstance(batches, tf.data.Dataset)
    assert_same(arrays(batches), arrays(tfpipe.east_dataset(shards, 5, size=64, tensorflow=False)))


def test_a_turned_jpeg_is_upright_in_every_reader(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "in").mkdir()
    PIL.Image.new("RGB", (40, 20), "white").save(tmp_path / "in" / "a.jpg", exif=exif)
    (tmp_path / "in" / "a.txt").write_text("1,24,19,24,19,38,1,38,low")
    generate(DataRequest(tmp_path / "in"), tmp_path / "out")
    for tensorflow in (True, False):
        (batch,) = arrays(tfpipe.east_dataset(tmp_path / "out", 1, augment=False, tensorflow=tensorflow))
        assert (batch["images"][0] > 250).all(axis=2).sum(axis=0).tolist() == [40] * 20 + [0] * 12


def test_other_records_are_refused(tmp_path):
    tfpipe.write([{"x": 1}], tmp_path / "rows")
    with pytest.raises(tfpipe.InputError, match="does not hold EAST records"):
        tfpipe.east_dataset(tmp_path / "rows", 1)


def test_a_folder_of_photos_is_refused_with_the_command_that_shards_it(tmp_path):
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(tfpipe.InputError, match="tfpipe gen-data"):
        tfpipe.east_dataset(tmp_path, 2)
