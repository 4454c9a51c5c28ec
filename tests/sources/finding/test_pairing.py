"""Labels find their images, and never another's."""

import json
import unicodedata

import PIL.Image
import pytest

from tfpipe.errors import InputError
from tfpipe.sources.labels import checked_survey, read_labels

IMAGE = (200, 100)


def box(text):
    return f"10,10,110,10,110,40,10,40,{text}"


def listed(address, text="x"):
    return f"{address}\t{json.dumps([{'transcription': text, 'points': [[10, 10], [110, 10], [110, 40], [10, 40]]}])}\n"


def texts(source, **options):
    return {sample.name: "".join(sample.texts) for sample in read_labels(source, **options)}


def test_usual_names_are_paired_in_natural_order_and_clutter_is_passed_over(files):
    pairs = {
        "img_2.jpg": "img_2.txt",
        "img_10.jpg": "gt_img_10.txt",
        "IMG_11.png": "GT_img_11.TXT",
        "scan.2024.JPG": "scan.2024.txt",
        "scan.2025.jpg": "scan.2025.jpg.txt",
        "é 看板.png": unicodedata.normalize("NFD", "é 看板.txt"),
    }
    clutter = {".DS_Store": b"\0", "._img.jpg": b"\0", "README.txt": "Signs", "a.json": "{}", "res_img_2.txt": box(1)}
    root = files(dict.fromkeys(pairs, IMAGE) | {label: box(image) for image, label in pairs.items()} | clutter)
    assert list(texts(root).items()) == [(image, image) for image in pairs]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("img", "box"),
        ("images/train", "labels/train"),
        ("JPEGImages", "Annotations"),
        ("ch4_training_images", "ch4_training_localization_transcription_gt"),
    ],
)
def test_labels_in_a_sibling_folder_are_found_from_either_folder_and_from_above(files, images, labels):
    root = files({f"{images}/a.png": IMAGE, f"{labels}/a.txt": box("x")})
    for source in (root, root / images, root / labels, root / labels / "a.txt"):
        assert [(sample.image, sample.texts) for sample in read_labels(source)] == [(root / images / "a.png", ("x",))]
    assert texts(root / labels, images=root / images) == {"a.png": "x"}


@pytest.mark.parametrize(
    ("images", "labels"),
    [("{}", "{}"), ("{}/images", "{}/labels"), ("images/{}", "labels/{}"), ("{}_images", "{}_gts")],
)
def test_splits_that_repeat_a_name_each_keep_their_own_labels(files, images, labels):
    for split in ("train", "test"):
        root = files({f"{images.format(split)}/1.png": IMAGE, f"{labels.format(split)}/1.txt": box(split)})
    assert texts(root) == {f"{images.format(split)}/1.png": split for split in ("train", "test")}


@pytest.mark.parametrize(
    ("label", "content"), [("test_gt/1.txt", box("x")), ("labels.txt", listed("ch4_test_images/1.png"))]
)
def test_labels_never_land_on_another_splits_image_unasked(files, label, content):
    root = files({"train/1.png": IMAGE, label: content})
    with pytest.raises(InputError, match="is only in another split"):
        read_labels(root)
    assert texts(root / label, images=root / "train") == {"1.png": "x"}


@pytest.mark.parametrize(
    "address",
    [
        "C:\\Users\\Zoë\\Desktop\\my photo.png",
        "/home/other/my photo.png",
        "../my photo.jpg",
        "https://bucket.invalid/photos/my%20photo.png?signature=a/b",
        "/data/local-files/?d=photos/my%20photo.png",
        "/data/upload/1/0a1b2c3d-my%20photo.png",
    ],
)
def test_a_path_or_url_from_another_computer_is_matched_by_name(files, address):
    assert texts(files({"img/my photo.png": IMAGE, "Label.txt": listed(address)})) == {"img/my photo.png": "x"}


def test_a_label_file_cannot_reach_an_image_outside_the_source(files):
    root = files({"private/secret.png": IMAGE, "work/a.png": IMAGE})
    files({"work/Label.txt": listed(root / "private/secret.png") + listed("../private/secret.png")})
    with pytest.raises(InputError, match=r"2 errors(.|\n)*is not in"):
        read_labels(root / "work")


def test_folders_in_a_listed_path_tell_images_of_one_name_apart(files):
    labels = listed("D:/x/may/1.png", "may") + listed("june/1.png", "june")
    root = files({"may/1.png": IMAGE, "june/1.png": IMAGE, "Label.txt": labels})
    assert texts(root) == {"may/1.png": "may", "june/1.png": "june"}
    with pytest.raises(InputError, match=r"could label .*june.1\.png or .*may.1\.png"):
        read_labels(files({"Label.txt": listed("1.png")}))


def test_an_image_labelled_twice_is_an_error_unless_the_labels_agree(files):
    root = files({"1.png": IMAGE, "all.txt": listed("1.png"), "part.txt": listed("1.png")})
    assert texts(root) == {"1.png": "x"}
    with pytest.raises(InputError, match=r"part\.txt:1: .* already has labels at .*all\.txt:1"):
        read_labels(files({"part.txt": listed("1.png", "other")}))


def test_images_that_a_list_omits_are_left_out_with_a_warning(files, caplog):
    assert texts(files({"1.png": IMAGE, "2.png": IMAGE, "Label.txt": listed("1.png")})) == {"1.png": "x"}
    assert "do not list 1 image" in caplog.text


def test_other_text_files_of_an_images_name_do_not_disturb_its_labels(files):
    root = files({"img/1.png": IMAGE, "box/1.txt": box("x"), "entities/1.txt": '{\n"total": "9.00"\n}'})
    assert texts(root) == {"img/1.png": "x"}


def test_an_empty_label_file_is_an_image_without_text(files):
    (sample,) = read_labels(files({"a.png": IMAGE, "a.txt": ""}))
    assert (sample.quads.shape, sample.ignore.shape, sample.texts) == ((0, 4, 2), (0,), ())


def test_all_errors_are_listed_at_once_and_skipping_them_is_counted(files, caplog):
    root = files({f"{name}.jpg": IMAGE for name in ("good", "short", "bare", "bare2", "cut")})
    files({"good.txt": box("x"), "short.txt": "1,2,3\n1,2", "cut.txt": box("x"), "orphan.txt": box("x")})
    files({"cut.jpg": (root / "cut.jpg").read_bytes()[:-40]})
    with pytest.raises(InputError, match="6 errors") as raised:
        read_labels(root)
    for line in (
        "short.txt:1:",
        "short.txt:2:",
        "bare.jpg: has no label",
        "bare2.jpg",
        "cut.jpg: is dam",
        "orphan.txt",
    ):
        assert line in str(raised.value)
    found = checked_survey(root, skip_bad=True)
    assert ([sample.name for sample in found.samples], found.unusable) == (["good.jpg"], 5)
    assert "skipped 5 of 6 samples" in caplog.text


def test_skipping_everything_is_still_an_error(files):
    with pytest.raises(InputError, match="found 3 numbers"):
        read_labels(files({"a.png": IMAGE, "a.txt": "1,2,3"}), skip_bad=True)


def test_a_source_without_labels_says_what_was_looked_for(files):
    root = files({"empty/.keep": "", "bare/a.png": IMAGE, "set.zip": "PK"})
    for name, message in {
        "empty": r"no labelled images.*gt_img_1\.txt",
        "bare": "1 image but no labels",
        "set.zip": "unpack",
        "absent": "does not exist",
    }.items():
        with pytest.raises(InputError, match=message):
            read_labels(root / name)


def test_labels_are_in_upright_pixels_and_those_for_the_unturned_image_are_refused(files):
    root = files({"a.txt": "2,22,18,22,18,38,2,38"})
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (40, 20)).save(root / "a.jpg", exif=exif)
    assert read_labels(root)[0].ignore.tolist() == [False]
    with pytest.raises(InputError, match=r"fit a 40x20 image, but a\.jpg is 20x40 once its EXIF"):
        read_labels(files({"a.txt": "22,2,38,2,38,18,22,18"}))
    (root / "a.txt").unlink()
    with pytest.raises(InputError, match=r"for a 40x20 image, but a\.jpg is 20x40 once its EXIF"):
        read_labels(files({"a.xml": "<annotation><size><width>40</width><height>20</height></size></annotation>"}))


@pytest.mark.parametrize(("image", "address"), [("scan.png", "20240101-scan.png"), ("20240101-scan.png", "scan.png")])
def test_a_date_before_a_name_makes_it_another_images(files, image, address):
    with pytest.raises(InputError, match="is not in"):
        read_labels(files({image: IMAGE, "Label.txt": listed(address)}))


@pytest.mark.parametrize("prefix", ["0a1b2c3d", "20240101"])
def test_an_upload_finds_the_image_whose_name_label_studio_changed(files, prefix):
    root = files({"Scan 1 (copy).png": IMAGE, "Label.txt": listed(f"/data/upload/1/{prefix}-Scan_1_copy.png")})
    assert texts(root) == {"Scan 1 (copy).png": "x"}


def test_ctw1500s_test_labels_find_their_images_without_the_leading_zeros(files):
    assert texts(files({"images/1001.png": IMAGE, "labels/0001001.txt": box("x")})) == {"images/1001.png": "x"}


def test_coco_texts_set_is_the_split_whatever_the_folder_is_called(files):
    images = {split: {"id": split, "set": split, "file_name": f"{split}.png"} for split in ("train", "val")}
    files({f"train2014/{split}.png": IMAGE for split in images})
    root = files({"cocotext.json": json.dumps({"anns": {}, "imgs": images})})
    assert [sample.split for sample in read_labels(root)] == ["train", "val"]


def test_a_lists_name_gives_its_images_their_split_but_one_images_label_file_does_not(files):
    files({"lists/img/1.png": IMAGE, "lists/train.txt": listed("1.png")})
    files({"lists/img/2.png": IMAGE, "lists/test.txt": listed("2.png")})
    root = files({"single/test.png": IMAGE, "single/test.txt": box("x")})
    assert [sample.split for sample in read_labels(root / "lists")] == ["train", "test"]
    assert [sample.split for sample in read_labels(root / "single")] == [""]
