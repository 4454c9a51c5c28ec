import json

import numpy as np
import PIL.Image
import pytest

from tfpipe.sources.labels import read_labels


@pytest.fixture
def photos(tmp_path, sign):
    folder = tmp_path / "photos"
    (folder / "street").mkdir(parents=True)
    for name in ("sign.png", "street/sign.2024.jpg"):
        PIL.Image.fromarray(sign[0]).save(folder / name)
    return folder


def test_results_mirror_the_folders_in_every_format(cli, photos, tmp_path, sign):
    out = tmp_path / "out"
    result = cli("detect", photos, "--out", out, "--draw", "--crops", "--format", "icdar", "--format", "json", "--json")
    assert (result.exit_code, result.json["images"], result.json["boxes"]) == (0, 2, 20)
    quads = np.array(json.loads((out / "street/res_sign.2024.json").read_text())["quads"])
    rows = np.loadtxt(out / "street/res_sign.2024.txt", int, delimiter=",")
    np.testing.assert_allclose(rows, quads.reshape(10, 8), atol=0.6)
    assert (np.array(PIL.Image.open(out / "sign.boxes.jpg")) - sign[0].astype(int)).max() > 100
    crops = [PIL.Image.open(path).size for path in sorted((out / "street/sign.2024.crops").iterdir())]
    edges = np.linalg.norm(np.roll(quads, -1, axis=1) - quads, axis=2)
    np.testing.assert_allclose(crops, np.maximum(edges[:, :2], edges[:, 2:]), atol=0.7)


def test_labelme_results_read_back_as_labels_and_corrections_are_kept(cli, photos):
    cli("detect", photos, "--out", photos, "--format", "labelme", "--draw", "--crops")
    labels = json.loads((photos / "sign.json").read_text())
    (photos / "sign.json").write_text(json.dumps(labels | {"shapes": labels["shapes"][:3]}))
    cli("detect", photos, "--out", photos, "--format", "labelme")
    assert [len(sample.quads) for sample in read_labels(photos)] == [3, 10]


def test_earlier_results_are_not_taken_for_images(cli, photos):
    cli("detect", photos, "--out", photos, "--draw", "--crops")
    assert cli("detect", photos, "--out", photos, "--json").json["images"] == 2


def test_photos_in_a_format_that_is_not_read_are_named(cli, photos, tmp_path):
    (photos / "phone.HEIC").touch()
    assert "phone.HEIC" in cli("detect", photos, "--out", tmp_path / "out").stderr


def test_an_unreadable_image_is_listed_and_stops_no_other(cli, photos, tmp_path):
    (photos / "broken.jpg").write_bytes((photos / "street/sign.2024.jpg").read_bytes()[:2000])
    result = cli("detect", photos, "--out", tmp_path / "out", "--json")
    assert (result.exit_code, result.json["images"]) == (2, 2)
    assert [entry["image"] for entry in result.json["unreadable"]] == [str(photos / "broken.jpg")]


def test_two_images_with_one_result_file_are_refused_before_any_is_written(cli, photos, tmp_path):
    (photos / "sign.jpg").write_bytes((photos / "street/sign.2024.jpg").read_bytes())
    result = cli("detect", photos, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "would both write" in result.stderr
    assert not (tmp_path / "out").exists()


def test_evaluating_a_model_agrees_with_scoring_its_result_files(cli, photos, tmp_path, sign):
    rows = [",".join(map(str, quad.ravel())) + ",word" for quad in sign[1][:8]]
    for name in ("sign.txt", "street/sign.2024.txt"):
        (photos / name).write_text("\n".join(rows))
    cli("detect", photos, "--out", tmp_path / "out")
    direct = cli("evaluate", photos, "--json").json
    assert (direct["precision"], direct["recall"]) == (0.8, 1)
    assert cli("evaluate", photos, "--results", tmp_path / "out", "--json").json == direct
