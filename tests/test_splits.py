"""Every command takes the same split of labelled images as it does of shards."""

import json
import shutil

import PIL.Image
import pytest

from tfpipe.errors import InputError
from tfpipe.tasks.east.schema import read_samples
from tfpipe.tasks.generate import DataRequest, generate, is_current
from tfpipe.tasks.training_data import open_training_data

WORD = "4,4,60,4,60,20,4,20"


def labelled(source, *folders):
    for shade, folder in enumerate(folders):
        (source / folder).mkdir(parents=True, exist_ok=True)
        PIL.Image.new("L", (64, 32), shade).save(source / folder / f"{shade}.png")
        (source / folder / f"{shade}.txt").write_text(f"{WORD},word")
    return source


def folders_in(records):
    return {record["image/name"].rpartition("/")[0] for record in records}


def opened(data, tmp_path):
    training_data = open_training_data("east", {data: 1}, None, tmp_path / "run", {})
    return folders_in(*training_data.training), folders_in(training_data.validation)


@pytest.mark.parametrize(
    ("folders", "scored"),
    [
        (["train", "val", "test"], "test"),
        (["images/Training", "images/valid"], "images/valid"),
        (["shop", "ch4_test_images"], "ch4_test_images"),
    ],
)
def test_evaluate_scores_the_held_out_split_alone(tmp_path, cli, folders, scored):
    source = labelled(tmp_path / "d", *folders)
    (tmp_path / "results").mkdir()
    (tmp_path / f"results/res_{folders.index(scored)}.txt").write_text(WORD)
    generate(DataRequest(source), tmp_path / "shards")
    for data in (source, tmp_path / "shards"):
        scores = cli("evaluate", data, "--results", tmp_path / "results", "--json").json
        assert (scores["images"], scores["recall"]) == (1, 1)


def test_training_images_are_scored_only_when_their_folder_is_named(tmp_path):
    source = labelled(tmp_path / "d", "train", "shop")
    with pytest.raises(InputError, match="none is test or val"):
        read_samples(source)
    assert len(read_samples(source / "train")) == 1
    assert len(read_samples(labelled(tmp_path / "signs", "train_station", "shop"))) == 2


@pytest.mark.parametrize("other", ["shop", ""])
@pytest.mark.parametrize("held_out", ["test", "val_test"])
def test_a_test_folder_is_never_trained_or_validated_on(tmp_path, other, held_out):
    assert opened(labelled(tmp_path / "d", other, held_out), tmp_path) == ({other}, {other})


def test_a_lone_val_folder_validates(tmp_path):
    assert opened(labelled(tmp_path / "d", "shop", "val"), tmp_path) == ({"shop"}, {"val"})


def test_a_source_with_nothing_but_a_test_folder_is_not_trained_on(tmp_path):
    with pytest.raises(InputError, match="none is train"):
        opened(labelled(tmp_path / "d", "test"), tmp_path)
    assert opened(tmp_path / "d/test", tmp_path) == ({""}, {""})


def test_label_files_named_for_splits_divide_one_folder_of_images(tmp_path):
    source = labelled(tmp_path / "d", "imgs", "imgs")
    boxes = json.dumps([{"transcription": "word", "points": [[4, 4], [60, 4], [60, 20], [4, 20]]}])
    for number, split in enumerate(("train", "test")):
        (source / f"imgs/{number}.txt").unlink()
        (source / f"{split}.txt").write_text(f"imgs/{number}.png\t{boxes}\n")
    assert [sample.name for sample in read_samples(source)] == ["imgs/1.png"]
    assert [sample.name for sample in read_samples(source / "train.txt")] == ["imgs/0.png"]


def test_folders_of_shards_are_named_as_folders_of_images_are(tmp_path):
    source = labelled(tmp_path / "d", "a", "b", "c")
    generate(DataRequest(source, split={"Train": 0.34, "val_2024": 0.33, "test_a": 0.33}), tmp_path / "shards")
    assert opened(tmp_path / "shards", tmp_path) == ({"a"}, {"b"})
    shutil.copytree(tmp_path / "shards/test_a", tmp_path / "shards/test_b")
    with pytest.raises(InputError, match="any of test_a, test_b could be its test split"):
        read_samples(tmp_path / "shards")


def test_shards_stay_current_when_a_later_version_adds_a_setting_or_changes_an_unused_one(tmp_path):
    source, manifest = labelled(tmp_path / "d", ""), tmp_path / "shards/manifest.json"
    generate(DataRequest(source), manifest.parent)
    document = json.loads(manifest.read_text())
    stored = document["metadata"]["request"]
    del stored["skip_bad"], stored["augmentation"]["min_text_px"]
    stored["augmentation"]["max_degrees"] = 1
    manifest.write_text(json.dumps(document))
    assert is_current(DataRequest(source), manifest.parent)
    assert not is_current(DataRequest(source, skip_bad=True), manifest.parent)
