import pytest

from tfpipe.records import Manifest


def test_without_a_source_it_writes_synthetic_train_val_and_test(tmp_path, cli):
    result = cli("gen-data", "--out", tmp_path, "--count", 10, "--scene-size", 128, "--json").json
    assert {name: split["records"] for name, split in result["splits"].items()} == {"train": 8, "val": 1, "test": 1}
    assert result["records"] == 10
    assert Manifest.load(tmp_path / "test").metadata["task"] == "east"


def test_the_classic_settings_reach_the_crops(tmp_path, cli, photos):
    result = cli(
        *("gen-data", photos, "--out", tmp_path / "out", "--crops", 2, "--geometry", "quad", "--input-size", "64, 96"),
        *("--random-scales", "0.5,1,2", "--background-ratio", 0.375, "--min-crop-side-ratio", 0.2),
        *("--min-text-size", 40, "--max-degrees", 0, "--split", "train=90%, val=10%"),
    )
    assert "18 records in 1 file" in result.stdout
    assert "0 usable, 9 flagged illegible, 9 too small" in result.stdout
    metadata = Manifest.load(tmp_path / "out/train").metadata
    assert (metadata["geometry"], metadata["crops"]) == ("QUAD", 2)
    wanted = {"sizes": [64, 96], "scales": [0.5, 1, 2], "background_ratio": 0.375, "min_crop_side_ratio": 0.2}
    assert (wanted | {"min_text_px": 40, "max_degrees": 0}).items() <= metadata["request"]["augmentation"].items()


def test_an_address_is_not_taken_for_a_folder(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is a URL" in cli("gen-data", "--out", "ftp://host/data").stderr
    assert "are read from local files" in cli("gen-data", "gs://bucket/photos", "--out", "data").stderr
    assert not any(tmp_path.iterdir())


def test_the_output_may_lie_inside_the_source(cli, photos):
    for _ in range(2):
        assert cli("gen-data", photos, "--out", photos / "shards", "--delete", "--json").json["records"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--split train=0.9,val=0.3", "add up to 1.2"),
        ("--split train", "names and shares"),
        ("--split train=0.5,train=0.5", "each split once"),
        ("--split ../up=1", "a split's name"),
        ("--split train=1,val=nan", "its share is nan"),
        ("--count 0", "count is 0"),
        ("--seed -1", "seed is -1"),
        ("--num-tfrecord-files 0", "files is 0"),
        ("--scene-size 99999", "128 to 4096"),
        ("--crops 2 --input-size 100", "multiple of 32"),
        ("--crops 2 --input-size big", "whole numbers"),
        ("--input-size 256", "add --crops"),
        ("--dataset numpy --crops 2", "crops does not apply"),
        ("--images somewhere", "images does not apply"),
        ("somewhere --level line", "level does not apply"),
        ("nowhere", "does not exist"),
        ("--backgrounds nowhere", "is not a folder"),
        ("one two", "one SOURCE"),
        ("--num_tfrecord_files 2", "did you mean --num-tfrecord-files?"),
        ("--runner DirectRunner --splt train=1", "did you mean --split?"),
        ("--direct_num_workers 2", "no option --direct_num_workers"),
    ],
)
def test_a_mistake_ends_with_status_2_and_writes_nothing(tmp_path, cli, arguments, message):
    result = cli("gen-data", "--out", tmp_path / "out", *arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert not any(tmp_path.iterdir())
