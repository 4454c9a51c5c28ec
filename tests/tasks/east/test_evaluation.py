import shutil

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest

from tfpipe.tasks.east.evaluation import read_results

WORD, OTHER = "10,10,90,10,90,30,10,30", "10,40,90,40,90,50,10,50"


@pytest.fixture
def labels(tmp_path):
    folder = tmp_path / "labels"
    for name in ("a/one", "b/one", "b/two"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (100, 60)).save(folder / f"{name}.png")
        (folder / f"{name}.txt").write_text(f"{WORD},word\n{OTHER},other\n")
    return folder


def write_results(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize(
    ("submission", "published"),
    [("east", (0.846600, 0.773231, 0.808254)), ("pixellink", (0.828935, 0.816562, 0.822702))],
)
def test_published_submissions_get_their_published_scores(cli, real_data, submission, published):
    results = real_data / "icdar2015-results" / f"{submission}.zip"
    scores = cli("evaluate", real_data / "icdar2015/test", "--results", results, "--json").json
    assert tuple(round(scores[name], 6) for name in ("precision", "recall", "hmean")) == published


@pytest.mark.parametrize("zipped", [False, True])
def test_results_are_paired_by_sub_folder_and_a_missing_file_finds_nothing(cli, labels, tmp_path, zipped):
    files = {"a/res_one.txt": f"{WORD},0.9\r\n{OTHER},0.6\r\n", "b/res_one.txt": f"{WORD},0.8\n0,0,5,0,5,5,0,5,0.7\n"}
    results = write_results(tmp_path / "results", files)
    if zipped:
        results = shutil.make_archive(results, "zip", tmp_path, "results")
    scores = cli("evaluate", labels, "--results", results, "--plot", tmp_path / "curve.png", "--json").json
    assert (scores["precision"], scores["recall"], scores["hmean"]) == (0.75, 0.5, 0.6)
    assert scores["recall_by_size_px"] == {
        "under 12": {"recall": 1 / 3, "boxes": 3},
        "16-24": {"recall": 2 / 3, "boxes": 3},
    }
    assert PIL.Image.open(tmp_path / "curve.png").size == (600, 600)
    assert cli("evaluate", labels, "--results", results, "--threshold", 0.75, "--json").json["precision"] == 1


def test_words_found_on_a_line_count_for_coverage_though_none_matches_it(cli, labels, tmp_path):
    words = "10,10,45,10,45,30,10,30\n55,10,90,10,90,30,55,30\n"
    results = write_results(tmp_path / "results", {"res_two.txt": f"{words}{OTHER}\n0,0,5,0,5,5,0,5\n"})
    scores = cli("evaluate", labels, "--results", results, "--json").json
    assert (scores["precision"], scores["recall"]) == (1 / 4, 1 / 6)
    assert (scores["coverage_precision"], scores["coverage_recall"]) == (3 / 4, 2 / 6)
    assert scores["coverage_hmean"] == pytest.approx(6 / 13)
    assert scores["best_threshold"] is scores["best_hmean"] is None


def test_a_price_among_texts_is_not_taken_for_a_score(cli, labels, tmp_path):
    files = {"a/res_one.txt": f"{WORD},0.50\n", "b/res_one.txt": f"{WORD},TOTAL\n"}
    results = write_results(tmp_path / "results", files)
    assert "hold no scores" in cli("evaluate", labels, "--results", results, "--threshold", 0.9).stderr


def test_the_results_of_a_page_are_paired_with_its_labels(tmp_path):
    [found] = read_results(write_results(tmp_path, {"res_book.page3.txt": WORD}), ["book-page3.png"])
    assert len(found.quads) == 1


def test_labels_of_lines_are_scored_against_whole_lines(cli, tmp_path):
    picture, font = PIL.Image.new("RGB", (480, 100), "white"), PIL.ImageFont.load_default(32)
    PIL.ImageDraw.Draw(picture).text((30, 30), "Fresh bread every morning", "black", font)
    picture.save(tmp_path / "sign.png")
    (tmp_path / "sign.txt").write_text("30,35,420,35,420,68,30,68,line")
    words, lines = (cli("evaluate", tmp_path, "--level", level, "--json").json for level in ("word", "line"))
    assert (words["hmean"], lines["hmean"], lines["best_threshold"]) == (0, 1, None)


def test_the_best_threshold_lies_midway_between_the_false_boxes_and_the_true_ones(cli, labels, tmp_path):
    lines = f"0,0,5,0,5,5,0,5,0.395\n{WORD},0.9\n{OTHER},0.605\n"
    results = write_results(tmp_path / "results", {"a/res_one.txt": lines, "b/res_one.txt": lines})
    scores = cli("evaluate", labels, "--results", results, "--json").json
    assert (scores["hmean"], scores["best_threshold"], scores["best_hmean"]) == (8 / 12, 0.5, 0.8)
    strict = cli("evaluate", labels, "--results", results, "--threshold", 0.7, "--json").json
    assert (strict["hmean"], strict["coverage_recall"], strict["best_threshold"]) == (0.5, 2 / 6, 0.5)
    assert "best threshold on these images: 0.50, with F 0.800" in cli("evaluate", labels, "--results", results).stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "no result file for any"),
        ({"res_one.txt": WORD}, "fits several images"),
        ({"res_two.txt": f"{WORD}\n1,2,3,4,5,6,7\n"}, "res_two.txt:2"),
    ],
)
def test_results_that_cannot_be_scored_are_named(cli, labels, tmp_path, files, message):
    result = cli("evaluate", labels, "--results", write_results(tmp_path / "results", files))
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_plot_never_replaces_a_photo_and_a_threshold_needs_scores(cli, labels, tmp_path):
    command = ("evaluate", labels, "--results", write_results(tmp_path / "results", {"res_two.txt": WORD}))
    assert "is one of the labelled images" in cli(*command, "--plot", labels / "a/one.png").stderr
    assert PIL.Image.open(labels / "a/one.png").size == (100, 60)
    assert "hold no scores" in cli(*command, "--threshold", 0.9).stderr


def test_a_split_named_valid_is_scored_as_val(cli, tmp_path):
    cli("gen-data", "--out", tmp_path / "data", "--count", 5, "--scene-size", 128, "--split", "train=0.6,valid=0.4")
    assert cli("evaluate", tmp_path / "data", "--json").json["images"] == 2
