import os
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from tfpipe._common import parallel
from tfpipe.east.augment import Augmentation
from tfpipe.east.maps import make_maps
from tfpipe.errors import InputError
from tfpipe.records import Manifest, Records
from tfpipe.sources.images import read_image
from tfpipe.tasks.east.schema import record_size, stored_maps
from tfpipe.tasks.generate import DataRequest, generate, is_current
from tfpipe.tasks.generate.makers import EastMaker

TWO_SPLITS = {"train": 0.8, "val": 0.2}


def records_in(folder):
    records = Records(folder)
    return [records[number] for number in range(len(records))]


def names_in(folder):
    return [record["image/name"] for record in records_in(folder)]


def damage(path):
    """In the middle, where neither the header nor the ending shows it."""
    content = path.read_bytes()
    path.write_bytes(content[:-1500] + b"\xff\x51" * 50 + content[-1400:])


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
@pytest.mark.parametrize("crops", [0, 2])
def test_stored_maps_equal_rebuilt_maps(tmp_path, geometry, crops):
    request = DataRequest(count=6, split={"train": 1}, geometry=geometry, crops=crops)
    generate(request, tmp_path)
    records = records_in(tmp_path / "train")
    assert len(records) == 6 * max(crops, 1)
    assert any(stored_maps(record, geometry).score.any() for record in records)
    for record in records:
        assert read_image(record["image/encoded"]).shape[:2] == record_size(record)
        rebuilt = make_maps(record["boxes/quads"], record["boxes/ignore"], record_size(record), geometry)
        assert all(map(np.array_equal, stored_maps(record, geometry), rebuilt, strict=True))


def test_a_record_holds_the_original_bytes_and_the_labels(tmp_path, photos):
    made = generate(DataRequest(photos), tmp_path / "out")
    record = records_in(tmp_path / "out")[9]
    assert record["image/encoded"] == (photos / "img_10.jpg").read_bytes()
    assert record["boxes/quads"][0].tolist() == [[20, 30], [110, 30], [110, 60], [20, 60]]
    assert record["boxes/ignore"].tolist() == [False, True]
    assert record["boxes/texts"][0] == "word10"
    assert (made.splits[""].records, made.splits[""].boxes.usable, made.splits[""].boxes.flagged) == (10, 10, 10)


def test_stock_tensorflow_parses_the_shards(tmp_path, photos):
    from tfpipe.frameworks import tf

    generate(DataRequest(photos), tmp_path / "out")
    spec = dict.fromkeys(("image/encoded", "maps/score"), tf.io.FixedLenFeature([], tf.string))
    spec["boxes/quads"] = tf.io.VarLenFeature(tf.float32)
    shards = tf.data.TFRecordDataset([str(path) for path in (tmp_path / "out").glob("*.tfrecords")])
    for serialized, record in zip(shards, records_in(tmp_path / "out"), strict=True):
        example = tf.io.parse_single_example(serialized, spec)
        assert tf.io.decode_image(example["image/encoded"]).shape == (96, 160, 3)
        assert np.array_equal(example["boxes/quads"].values, record["boxes/quads"].ravel())
        score = tf.io.decode_raw(tf.io.decode_compressed(example["maps/score"], "ZLIB"), tf.uint8)
        assert np.array_equal(score, stored_maps(record, "RBOX").score.ravel())


def test_a_photo_with_an_exif_orientation_is_stored_upright(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (40, 20)).save(tmp_path / "img_1.jpg", exif=exif)
    (tmp_path / "gt_img_1.txt").write_text("2,2,18,2,18,38,2,38,tall")
    generate(DataRequest(tmp_path), tmp_path / "out")
    (record,) = records_in(tmp_path / "out")
    (tmp_path / "stored.jpg").write_bytes(record["image/encoded"])
    with PIL.Image.open(tmp_path / "stored.jpg") as stored:
        assert stored.size[::-1] == record_size(record) == (40, 20)


def test_splits_are_consecutive_runs_unless_a_seed_is_given(tmp_path, photos):
    generate(DataRequest(photos, split=TWO_SPLITS), tmp_path / "runs")
    assert names_in(tmp_path / "runs/val") == ["img_9.jpg", "img_10.jpg"]
    generate(DataRequest(photos, split=TWO_SPLITS, seed=0), tmp_path / "drawn")
    train, val = names_in(tmp_path / "drawn/train"), names_in(tmp_path / "drawn/val")
    assert val != ["img_9.jpg", "img_10.jpg"]
    assert (len(train), len(val), len({*train, *val})) == (8, 2, 10)


def test_no_split_is_left_empty(tmp_path, photos):
    shares = {"val": 0.01, "train": 0.98, "test": 0.01}
    made = generate(DataRequest(photos, split=shares, files=3), tmp_path / "out")
    assert [(split.records, split.files) for split in made.splits.values()] == [(1, 1), (8, 3), (1, 1)]
    with pytest.raises(InputError, match="cannot be divided"):
        generate(DataRequest(photos, split=shares, count=2), tmp_path / "few")


def test_a_sources_own_test_images_stay_out_of_training(tmp_path, make_photos):
    make_photos(tmp_path / "source/train", 3)
    make_photos(tmp_path / "source/test", 3)
    generate(DataRequest(tmp_path / "source", count=2), tmp_path / "out")
    assert names_in(tmp_path / "out/train") == ["train/img_1.jpg", "train/img_2.jpg"]
    assert names_in(tmp_path / "out/test") == ["test/img_1.jpg", "test/img_2.jpg"]

    made = generate(DataRequest(tmp_path / "source", split=TWO_SPLITS), tmp_path / "divided")
    assert {name: split.records for name, split in made.splits.items()} == {"train": 2, "val": 1, "test": 3}
    assert names_in(tmp_path / "divided/val") == ["train/img_3.jpg"]
    with pytest.raises(InputError, match="its own test images"):
        generate(DataRequest(tmp_path / "source", split={"train": 0.5, "test": 0.5}), tmp_path / "mixed")


def test_an_image_in_two_splits_is_pointed_out(tmp_path, photos, caplog):
    shutil.copy(photos / "img_1.jpg", photos / "img_2.jpg")
    generate(DataRequest(photos, split=TWO_SPLITS), tmp_path / "within")
    assert not caplog.text
    shutil.copy(photos / "img_1.jpg", photos / "img_9.jpg")
    generate(DataRequest(photos, split=TWO_SPLITS), tmp_path / "across")
    assert "img_9.jpg in val is img_1.jpg in train" in caplog.text


def test_crops_show_their_words_and_leave_validation_whole(tmp_path, photos):
    augmentation = Augmentation(sizes=(64, 96), scales=(0.3, 0.4), background_ratio=0, colour=0)
    generate(DataRequest(photos, split=TWO_SPLITS, crops=3, augmentation=augmentation), tmp_path / "out")
    crops = records_in(tmp_path / "out/train")
    assert [crop["image/name"] for crop in crops[2:4]] == ["img_1.jpg.crop_2.jpg", "img_2.jpg.crop_0.jpg"]
    assert {record_size(crop) for crop in crops} == {(64, 64), (96, 96)}
    cores = [read_image(crop["image/encoded"])[::4, ::4][stored_maps(crop, "RBOX").score > 0] for crop in crops]
    assert np.concatenate(cores).min() > 200
    assert {record_size(record) for record in records_in(tmp_path / "out/val")} == {(96, 160)}
    assert [Manifest.load(tmp_path / "out" / split).metadata["crops"] for split in TWO_SPLITS] == [3, 0]


def test_one_core_threads_and_processes_write_the_same_bytes(tmp_path, monkeypatch, contents):
    request = DataRequest(count=24, files=2, scene_size=128)
    for name, cores in (("one", 1), ("threads", 3), ("processes", 2)):
        monkeypatch.setattr(parallel, "usable_cores", lambda cores=cores: cores)
        monkeypatch.setattr(EastMaker, "gains_from_processes", lambda *_, name=name: name == "processes")
        generate(request, tmp_path / name)
    assert contents(tmp_path / "one") == contents(tmp_path / "threads") == contents(tmp_path / "processes")
    images = [
        record["image/encoded"] for split in ("train", "val", "test") for record in records_in(tmp_path / "one" / split)
    ]
    assert len(set(images)) == 24


def test_numpy_files_hold_ten_thousand_rows(tmp_path):
    generate(DataRequest(dataset="numpy", files=2), tmp_path)
    for split in ("train", "val", "test"):
        assert [shard.records for shard in Manifest.load(tmp_path / split).shards] == [10_000, 10_000]
    assert Records(tmp_path / "val")[0]["features"].shape == (250,)


def test_rows_differ_and_do_not_depend_on_the_number_of_files(tmp_path):
    rows = {}
    for files in (1, 7):
        generate(DataRequest(dataset="numpy", count=1300, files=files), tmp_path / str(files))
        splits = [records_in(tmp_path / str(files) / split) for split in ("train", "val", "test")]
        rows[files] = [record["features"].tobytes() for records in splits for record in records]
    assert rows[1] == rows[7]
    assert len(set(rows[1])) == 1300


def test_damaged_images_are_all_listed_and_the_old_data_set_stays(tmp_path, photos, contents):
    generate(DataRequest(photos), tmp_path / "out")
    before = contents(tmp_path / "out")
    damage(photos / "img_2.jpg")
    damage(photos / "img_10.jpg")
    with pytest.raises(InputError, match=r"(?s)img_2\.jpg.*img_10\.jpg") as refused:
        generate(DataRequest(photos), tmp_path / "out", delete=True)
    assert "--skip-bad" in str(refused.value)
    assert contents(tmp_path / "out") == before


def test_skipping_is_counted(tmp_path, photos):
    damage(photos / "img_2.jpg")
    (photos / "gt_img_3.txt").write_text("1,2,3,4,5,6,7")
    request = DataRequest(photos, skip_bad=True, files=9)
    assert generate(request, tmp_path / "out").skipped == 2
    assert names_in(tmp_path / "out")[:2] == ["img_1.jpg", "img_4.jpg"]
    assert Manifest.load(tmp_path / "out").metadata["skipped"] == 2
    assert is_current(request, tmp_path / "out")


def test_a_data_set_is_replaced_only_with_delete_and_other_files_stay(tmp_path, photos):
    out = tmp_path / "out"
    generate(DataRequest(photos, files=3), out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--delete"):
        generate(DataRequest(photos, count=2), out)
    assert len(Records(out)) == 10
    generate(DataRequest(photos, count=2), out, delete=True)
    assert len(Records(out)) == 2
    assert len(list(out.glob("*.tfrecords"))) == 1
    assert (out / "notes.txt").read_text() == "mine"


def test_a_data_set_is_current_until_its_request_or_its_sources_change(tmp_path, photos):
    request, out = DataRequest(photos, split=TWO_SPLITS), tmp_path / "out"
    assert not is_current(request, out)
    generate(request, out)
    assert is_current(request, out)
    assert not is_current(replace(request, geometry="QUAD"), out)
    assert not is_current(replace(request, split={"val": 0.2, "train": 0.8}), out)

    def after(change):
        copy = shutil.copytree(photos, tmp_path / "copy", dirs_exist_ok=True)
        change(copy)
        return is_current(replace(request, source=copy), out)

    assert after(lambda copy: None)
    assert not after(lambda copy: shutil.copy(copy / "img_1.jpg", copy / "img_10.jpg"))
    assert not after(lambda copy: shutil.copy(copy / "gt_img_1.txt", copy / "gt_img_2.txt"))
    assert not after(lambda copy: [(copy / name).unlink() for name in ("img_3.jpg", "gt_img_3.txt")])
    (shard,) = (out / "val").glob("*.tfrecords")
    shard.write_bytes(shard.read_bytes()[:-1])
    assert not is_current(request, out)


def test_only_the_chosen_classes_are_stored(tmp_path, cli):
    PIL.Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.8 0.8\n1 0.5 0.5 0.4 0.2\n")
    assert cli("gen-data", tmp_path, "--class", 1, "--out", tmp_path / ".out").exit_code == 0
    assert Records(tmp_path / ".out")[0]["boxes/quads"].round().tolist() == [[[30, 40], [70, 40], [70, 60], [30, 60]]]
    for classes, is_same in (("1", True), ({1}, True), (None, False), (["0", "1"], False)):
        assert is_current(DataRequest(tmp_path, classes=classes), tmp_path / ".out") == is_same


def test_scenes_are_current_until_their_backgrounds_change(tmp_path, photos):
    for labels in photos.glob("*.txt"):
        labels.unlink()
    request = DataRequest(count=3, scene_size=128, backgrounds=photos)
    generate(request, tmp_path / "out")
    assert is_current(request, tmp_path / "out")
    assert not is_current(replace(request, backgrounds=None), tmp_path / "out")
    (photos / "img_1.jpg").rename(photos / "img_99.jpg")
    assert not is_current(request, tmp_path / "out")


def test_labelled_backgrounds_come_from_the_training_split_alone(tmp_path, make_photos):
    train, test = (make_photos(tmp_path / "photos" / split, 2) for split in ("train", "test"))
    request = DataRequest(count=3, scene_size=128, backgrounds=tmp_path / "photos")
    generate(request, tmp_path / "out")
    for folder, is_unused in ((test, True), (train, False)):
        shutil.copy(folder / "gt_img_1.txt", folder / "gt_img_2.txt")
        assert is_current(request, tmp_path / "out") == is_unused


def test_scenes_show_the_words_of_a_file_and_are_current_until_it_changes(tmp_path, cli):
    words, out = tmp_path / "words.txt", tmp_path / "out"
    words.write_text("книга")
    assert cli("gen-data", "--words", words, "--count", 5, "--scene-size", 256, "--out", out).exit_code == 0
    assert any("книга" in text.lower() for record in Records(out / "train") for text in record["boxes/texts"])
    request = DataRequest(count=5, scene_size=256, words=words)
    assert is_current(request, out)
    words.write_text("журнал")
    assert not is_current(request, out)


def test_an_image_whose_name_is_not_utf_8_is_stored(tmp_path, make_photos):
    photos = make_photos(tmp_path / "photos", 1)
    for path in list(photos.iterdir()):
        path.rename(photos / path.name.replace("img", os.fsdecode(b"caf\xe9")))
    generate(DataRequest(photos), tmp_path / "out")
    assert names_in(tmp_path / "out") == ["caf\\xe9_1.jpg"]


def test_icdar_2015_shards_are_little_larger_than_its_photos(tmp_path, real_data):
    source = real_data / "icdar2015/train"
    made = generate(DataRequest(source), tmp_path).splits[""]
    assert (made.records, made.boxes.total) == (1000, 11_886)
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert stored <= 1.15 * sum(path.stat().st_size for path in source.rglob("*.jpg"))
