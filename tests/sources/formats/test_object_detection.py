"""Records of the TensorFlow Object Detection API as labelled images."""

import gzip
import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tfpipe.errors import InputError
from tfpipe.records import Feature, write
from tfpipe.records.reading.discovery import find_shards
from tfpipe.sources.labels import read_labels, survey

WORD = [[10, 10], [110, 10], [110, 40], [10, 40]]
SIDES = {"bbox/xmin": 0.05, "bbox/ymin": 0.1, "bbox/xmax": 0.55, "bbox/ymax": 0.4}


@pytest.fixture
def shard(tmp_path_factory):
    """The bytes of a file with a record for each list of changes to the usual box."""
    picture = io.BytesIO()
    PIL.Image.new("RGB", (200, 100)).save(picture, "JPEG")
    usual = SIDES | {"class/text": b"word", "difficult": 0}
    dtypes = dict.fromkeys(SIDES, "float32") | {"class/text": "bytes", "difficult": "int64"}
    features = {f"image/object/{name}": Feature(dtype, (None,)) for name, dtype in dtypes.items()}
    features |= {"image/encoded": Feature("bytes"), "image/filename": Feature("bytes")}

    def content(*images):
        records = [
            {f"image/object/{name}": [(usual | box)[name] for box in boxes] for name in usual}
            | {"image/encoded": picture.getvalue(), "image/filename": b"C:\\photos\\a.jpg"}
            for boxes in images
        ]
        folder = tmp_path_factory.mktemp("records")
        write(records, folder, features=features)
        return Path(find_shards(folder)[0].path).read_bytes()

    return content


def test_each_record_is_an_image_with_its_boxes_flags_and_classes(files, shard):
    root = files({"all.record": shard([{}, {"difficult": 1, "bbox/ymax": 0.9}], [], [{"class/text": b"car"}])})
    samples = {sample.name: sample for sample in read_labels(root, classes="word")}
    assert {name: sample.ignore.tolist() for name, sample in samples.items()} == {
        "all.record/a.jpg": [False, True],
        "all.record/a-1.jpg": [],
        "all.record/a-2.jpg": [],
    }
    np.testing.assert_allclose(samples["all.record/a.jpg"].quads[0], WORD, atol=1e-3)


def test_files_are_found_however_they_are_named_and_keep_their_splits(files, shard):
    one = shard([{}])
    root = files({"train.record-00000-of-00001": one, "val.tfrecord.gz": gzip.compress(one), "label_map.pbtxt": ""})
    assert [(sample.split, len(sample.quads)) for sample in read_labels(root)] == [("train", 1), ("val", 1)]
    assert len(read_labels(root / "val.tfrecord.gz")) == 1


def test_damage_and_boxes_in_pixels_are_refused(files, shard):
    with pytest.raises(InputError, match=r"record 1: .*where fractions of the image's size are expected"):
        read_labels(files({"all.record": shard([{}], [{"bbox/xmax": 110.0}])}))
    with pytest.raises(InputError, match=r"all\.record: .*record"):
        read_labels(files({"all.record": shard([{}], [{}])[:-20]}))


def test_repaired_records_are_still_labels_and_a_command_that_needs_shards_says_how_to_make_them(
    cli, files, shard, tmp_path
):
    root, repaired = files({"all.record": shard([{}], [{}], [{}])[:-20]}), tmp_path / "repaired"
    assert cli("repair", root, "--out", repaired).exit_code == 0
    assert [len(sample.quads) for sample in read_labels(repaired)] == [1, 1]
    assert "with `tfpipe gen-data`" in cli("evaluate", repaired).stderr
    assert cli("gen-data", repaired, "--out", tmp_path / "shards").exit_code == 0
    assert cli("evaluate", tmp_path / "shards", "--json").json["boxes"] == 2


def test_a_series_that_lacks_a_file_is_refused(files, shard):
    root = files({"all.record-00000-of-00002": shard([{}])})
    with pytest.raises(InputError, match="00001-of-00002: the file is missing"):
        read_labels(root)
    assert len(read_labels(root / "all.record-00000-of-00002")) == 1


def test_records_beside_other_labels_are_pointed_out_unless_tfpipe_wrote_them(files, shard):
    root = files({"a.png": (200, 100), "a.txt": "10,10,110,10,110,40,10,40,x"})
    write([{"number": 1}], root / "shards")
    assert not survey(root).problems
    (problem,) = survey(files({"all.record": shard([{}])})).problems
    assert "pass --format tf-object-detection" in problem.message
