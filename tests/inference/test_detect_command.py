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
    sides = (edges[:, :2] + edges[:, 2:]) / 2
    np.testing.assert_allclose(crops, sides + 0.4 * sides[:, 1:], atol=0.7)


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
    # Result files in the ICDAR format hold no scores, and so have no best threshold.
    expected = direct | {"best_threshold": None, "best_hmean": None}
    assert cli("evaluate", photos, "--results", tmp_path / "out", "--json").json == expected


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_pages(path, *pages):
    first, *others = map(PIL.Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others)


def test_an_image_of_the_same_name_does_not_replace_anothers_results(cli, photos, tmp_path, sign):
    out, other = tmp_path / "out", photos / "street/sign.png"
    PIL.Image.fromarray(sign[0][:80]).save(other)
    cli("detect", photos / "sign.png", "--out", out, "--crops")
    before = contents(out)
    result = cli("detect", other, "--out", out, "--format", "json", "--json")
    assert result.exit_code == 2
    assert f"is a result of {photos / 'sign.png'}" in result.json["unwritten"][0]["error"]
    assert contents(out) == before
    assert cli("detect", (photos / "sign.png").replace(other), "--out", out, "--upright").exit_code == 0


def test_a_corrected_result_is_kept_and_stops_no_other_image(cli, photos, tmp_path):
    out = tmp_path / "out"
    cli("detect", photos, "--out", out)
    (out / "res_sign.txt").write_text("corrected")
    before = (out / "street/res_sign.2024.txt").read_text()
    result = cli("detect", photos, "--out", out, "--scale", 0.8)
    assert result.exit_code == 2
    assert "res_sign.txt: has been changed" in result.stderr
    assert (out / "res_sign.txt").read_text() == "corrected"
    assert (out / "street/res_sign.2024.txt").read_text() != before


def test_no_file_of_an_earlier_run_is_left_to_pass_for_this_ones(cli, photos, tmp_path):
    everything = ("--draw", "--crops", "--format", "icdar", "--format", "json", "--format", "labelme")
    cli("detect", photos / "sign.png", "--out", tmp_path / "again", *everything)
    cli("detect", photos / "sign.png", "--out", tmp_path / "again", "--scale", 0.1)
    cli("detect", photos / "sign.png", "--out", tmp_path / "fresh", "--scale", 0.1, *everything)
    for ledger in tmp_path.glob("*/.tfpipe-written"):
        ledger.unlink()
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")


def test_results_without_a_ledger_are_replaced_only_once_they_have_been_reproduced(cli, photos, tmp_path):
    command = ("detect", photos / "sign.png", "--out", tmp_path / "out", "--crops")
    cli(*command)
    (tmp_path / "out/.tfpipe-written").unlink(missing_ok=True)
    assert [cli(*command, *more).exit_code for more in (["--scale", 0.8], [], ["--scale", 0.8])] == [2, 0, 0]


def test_results_are_not_written_through_a_link(cli, photos, tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/street").symlink_to(tmp_path / "elsewhere")
    result = cli("detect", photos, "--out", tmp_path / "out", "--json")
    assert (result.exit_code, result.json["images"]) == (2, 1)
    assert not contents(tmp_path / "elsewhere")


def test_every_page_of_a_tiff_has_its_results_and_a_page_that_has_gone_has_none(cli, tmp_path, sign):
    scan, out = tmp_path / "scan.tif", tmp_path / "out"
    save_pages(scan, sign[0][:80], sign[0], sign[0][:150])
    result = cli("detect", scan, "--out", out, "--format", "icdar", "--format", "labelme", "--json")
    assert [(page["page"], len(page["quads"])) for page in result.json["results"]] == [(1, 4), (2, 10), (3, 7)]
    assert [len(sample.quads) for sample in read_labels(out, format="labelme")] == [4, 10, 7]
    save_pages(scan, sign[0], sign[0][:80])
    cli("detect", scan, "--out", out)
    lines = {path.name: len(path.read_text().splitlines()) for path in out.glob("*scan*")}
    assert lines == {"res_scan.page1.txt": 10, "res_scan.page2.txt": 4}


def test_every_page_of_a_pdf_has_its_results_beside_those_of_an_image_of_its_name(cli, photos, tmp_path, sign):
    save_pages(photos / "sign.pdf", sign[0][:80], sign[0])
    result = cli("detect", photos, "--out", tmp_path / "out", "--format", "json", "--dpi", 72, "--json")
    found = [(entry.get("page"), len(entry["quads"])) for entry in result.json["results"]]
    assert (result.exit_code, found) == (0, [(1, 4), (2, 10), (None, 10), (None, 10)])
    second = json.loads((tmp_path / "out/res_sign.page2.json").read_text())
    assert (second["page"], second["width"], second["lines"]) == (2, 560, [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]])


def test_a_damaged_or_encrypted_pdf_is_named_and_stops_no_other_file_or_page(cli, tmp_path):
    save_pages(tmp_path / "sound.pdf", *np.full((3, 40, 40), 255, np.uint8))
    sound = (tmp_path / "sound.pdf").read_bytes()
    lock = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O (%s) /U (%s) >> /Root" % (b"o" * 32, b"u" * 32)
    (tmp_path / "cut.pdf").write_bytes(sound[:500])
    (tmp_path / "locked.pdf").write_bytes(sound.replace(b"/Root", lock))
    (tmp_path / "page.pdf").write_bytes(sound.replace(b"/Type /Page\n", b"/Type /Gone\n", 1))
    result = cli("detect", tmp_path, "--out", tmp_path / "out", "--json")
    errors = [entry["error"].removeprefix(f"{tmp_path}/").partition(";")[0] for entry in result.json["unreadable"]]
    assert errors == ["cut.pdf: is damaged, or is no PDF", "locked.pdf: is encrypted", "page.pdf:page 1: is damaged"]
    assert (result.exit_code, [entry["page"] for entry in result.json["results"]]) == (2, [2, 3, 1, 2, 3])


def test_at_the_level_of_lines_json_says_which_words_form_each(cli, photos, tmp_path):
    result = cli("detect", photos / "sign.png", "--out", tmp_path / "out", "--level", "line", "--threads", 1, "--json")
    (page,) = result.json["results"]
    assert (len(page["quads"]), len(page["words"]["quads"])) == (3, 10)
    assert page["lines"] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert len((tmp_path / "out/res_sign.txt").read_text().splitlines()) == 3


def test_an_image_over_the_limit_is_named_and_stops_no_other(cli, tmp_path):
    for name, side in (("a.png", 1000), ("b.png", 8)):
        PIL.Image.new("RGB", (side, side)).save(tmp_path / name)
    result = cli("detect", tmp_path, "--out", tmp_path / "out", "--scale", 16, "--json")
    assert (result.exit_code, result.json["images"]) == (2, 1)
    assert "a.png: 1000x1000" in result.json["unreadable"][0]["error"]


def test_odd_names_give_a_result_or_a_message(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["\udcff.png", "n" * 241 + ".png", "~name.png", "l" * 251 + ".png"]
    for name in names:
        PIL.Image.new("RGB", (8, 8)).save(name)
    result = cli("detect", *names, "--out", "~\udcfe", "--draw", "--format", "icdar", "--format", "json")
    assert result.exit_code == 2
    assert result.stdout.splitlines() == [r"boxes: 0, images: 3, results: ~\udcfe", f"unwritten: {names[-1]}"]


def test_a_loop_of_links_is_a_message(cli, photos, tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    for words in ([loop], [photos, "--out", loop / "out", "--format", "labelme"], [photos, "--model", loop]):
        result = cli("detect", *words)
        assert result.exit_code == 2
        assert str(loop) in result.stderr
