"""The same two boxes, one of them illegible, as each tool writes them; and each tool's peculiarities."""

import base64
import itertools
import json
import math

import cv2
import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.sources.formats.table import FORMATS
from tfpipe.sources.images import image_size
from tfpipe.sources.labels import read_labels, survey

WORD, BLUR = [[10, 10], [110, 10], [110, 40], [10, 40]], [[20, 50], [90, 50], [90, 80], [20, 80]]
FLAT_WORD, FLAT_BLUR = np.ravel(WORD).tolist(), np.ravel(BLUR).tolist()
SIZE = {"width": 200, "height": 100}


def voc(*objects, size="<size><width>200</width><height>100</height></size>"):
    return f"<annotation>{size}" + "".join(f"\n<object>{content}</object>" for content in objects) + "</annotation>"


def bndbox(*values):
    return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*values)


def cvat(shapes):
    return f'<annotations><image name="a.png" width="200" height="100">\n{shapes}</image></annotations>'


def coco(*annotations, **more):
    annotations = [{"image_id": 7} | annotation for annotation in annotations]
    return json.dumps({"images": [{"id": 7, "file_name": "a.png"} | SIZE], "annotations": annotations} | more)


def labelme(*shapes, **more):
    return json.dumps({"shapes": shapes, "imagePath": "..\\old\\a.png", "imageWidth": 200, "imageHeight": 100} | more)


def region(id, **value):
    return {"id": id, "original_width": 200, "original_height": 100, "value": value}


def label_studio(*results, annotations=None):
    annotations = annotations or [{"result": results}]
    return json.dumps([{"data": {"ocr": "/data/upload/3/0a1b2c3d-a.png"}, "annotations": annotations}, {"data": {}}])


PER_CENT = {"x": 5, "y": 10, "width": 50, "height": 30}
PADDLE = [{"transcription": "Sale", "points": WORD}, {"transcription": "x", "points": BLUR, "difficult": True}]
COCO_TEXT = {
    "1": {"image_id": 7, "mask": FLAT_WORD, "utf8_string": "Sale", "legibility": "legible"},
    "2": {"image_id": 7, "bbox": [20, 50, 70, 30], "legibility": "illegible"},
}
MMOCR = [{"polygon": FLAT_WORD, "text": "Sale", "ignore": False}, {"bbox": [20, 50, 90, 80], "ignore": True}]
FUNSD = [{"box": [10, 10, 110, 40], "text": "Sale"}, {"box": [20, 50, 90, 80], "text": ""}]
CTW1500 = "".join(
    f"<box><label>{text}</label><segs>{str(points)[1:-1]}</segs></box>"
    for text, points in (("Sale", FLAT_WORD), ("###", FLAT_BLUR))
)

# (format, file, content, the first box's text)
SAME_BOXES = [
    ("icdar2015", "gt_a.txt", "10,10,110,10,110,40,10,40,Sale\n20,50,90,50,90,80,20,80,###", "Sale"),
    ("icdar2015", "box/a.csv", "10,10,110,10,110,40,10,40,NO 5, JALAN\n20,50,90,50,90,80,20,80,###", "NO 5, JALAN"),
    ("icdar2013", "gt_a.txt", '10, 10, 110, 40, "5\\" disk"\n20, 50, 90, 80, "###"', '5" disk'),
    ("mlt", "a.txt", "10,10,110,10,110,40,10,40,Arabic,متحف\n20,50,90,50,90,80,20,80,None,###", "متحف"),
    ("dota", "a.txt", "gsd:null\n10 10 110 10 110 40 10 40 word 0\n20 50 90 50 90 80 20 80 word 1", ""),
    ("dota", "a.csv", "10;10;110;10;110;40;10;40;shop sign;0.0\n20;50;90;50;90;80;20;80;shop sign;2.0;", ""),
    ("rctw", "a.txt", '10,10,110,10,110,40,10,40,0,"1, Main"\n20,50,90,50,90,80,20,80,1,"sh#p"', "1, Main"),
    ("polygons", "a.xml", f'<Annotations>\n<image file="a.png">{CTW1500}</image></Annotations>', "Sale"),
    ("polygons", "a.txt", '10 10 110 40 "Sale"\n20,50,50,55,90,50,90,80,50,75,20,80,"###"', "Sale"),
    ("paddleocr", "all.json", f"a.png\t{json.dumps([{'label': 'other'} | box for box in PADDLE])}", "Sale"),
    ("doctr", "labels.json", json.dumps({"a.png": {"polygons": [WORD, BLUR], "labels": ["Sale", "###"]}}), "Sale"),
    ("labelme", "a.json", labelme({"label": "Sale", "points": WORD}, {"description": "###", "points": BLUR}), "Sale"),
    ("funsd", "a.json", json.dumps({"form": [{"box": [10, 10, 110, 80], "words": FUNSD}]}), "Sale"),
    ("td500", "a.gt", "0 0 10 10 100 30 0.000000\n1 1 20 50 70 30 0.000000", ""),
    ("polygons", "a.png.txt", "10,10,60,10,110,10,110,40,60,35,10,40,2015\n20,50,90,50,90,80,20,80,###", "2015"),
    ("polygons", "a.txt", "10,10,60,10,110,10,110,40,60,40,10,40,####Sale\n20,50,90,50,90,80,20,80,#######", "Sale"),
    (
        "polygons",
        "poly_gt_a.txt",
        "x: [[ 10  60 110\n 110  10]], y: [[10 15 10 40\n 40]], ornt: [u'c'], transcriptions: [u\"Joe's\"]\n"
        "x: [[20 90 90 20]], y: [[50 50 80 80]], ornt: [u'#'], transcriptions: [u'#']",
        "Joe's",
    ),
    ("paddleocr", "Label.txt", f"photos/a.png\t{json.dumps(PADDLE)}\n", "Sale"),
    (
        "coco",
        "instances.json",
        coco(
            {"segmentation": [FLAT_WORD], "text": "Sale"}, {"bbox": [20, 50, 70, 30], "segmentation": {}, "iscrowd": 1}
        ),
        "Sale",
    ),
    ("coco-text", "text.json", json.dumps({"anns": COCO_TEXT, "imgs": {"7": {"id": 7, "file_name": "a.png"}}}), "Sale"),
    ("mmocr", "textdet.json", json.dumps({"data_list": [{"img_path": "a.png", "instances": MMOCR} | SIZE]}), "Sale"),
    (
        "doctr",
        "labels.json",
        json.dumps({"a.png": {"img_dimensions": [200, 100], "polygons": {"words": [WORD], "illegible": [BLUR]}}}),
        "",
    ),
    (
        "labelme",
        "a.json",
        labelme(
            {"label": "Sale", "points": [[110, 40], [10, 10]], "shape_type": "rectangle"},
            {"label": "x", "points": BLUR, "flags": {"difficult": True}},
        ),
        "Sale",
    ),
    (
        "labelme",
        "a.json",
        labelme(
            {"label": "text", "description": "Sale", "points": WORD, "shape_type": "rotation", "difficult": False},
            {"label": "text", "description": "", "points": BLUR, "shape_type": "rectangle", "difficult": True},
        ),
        "Sale",
    ),
    (
        "cvat",
        "annotations.xml",
        cvat(
            '<box xtl="10" ytl="10" xbr="110" ybr="40"><attribute name="Text">S&amp;S</attribute></box><tag label="x"/>'
            '<polygon points="20,50;90,50;90,80;20,80"><attribute name="illegible">true</attribute></polygon>'
        ),
        "S&S",
    ),
    (
        "label-studio",
        "project-3.json",
        label_studio(
            region("a", **PER_CENT),
            region("a", **PER_CENT, labels=["Text"]),
            region("a", **PER_CENT, text=["Sale"]),
            region("b", points=[[10, 50], [45, 50], [45, 80], [10, 80]], polygonlabels=["Illegible"]),
            region("c", choices=["Outdoors"]),
        ),
        "Sale",
    ),
    (
        "voc",
        "a.xml",
        voc(
            f"<name>Sale</name><difficult>0</difficult>{bndbox(10, 10, 110, 40)}",
            f"<name>x</name><difficult>1</difficult>{bndbox(20, 50, 90, 80)}",
        ),
        "Sale",
    ),
]
each_format = pytest.mark.parametrize(("format", "name", "content", "text"), SAME_BOXES, ids=[c[0] for c in SAME_BOXES])


@pytest.fixture
def labelled(files):
    return lambda name, content: files({"a.png": (200, 100), name: content})


@each_format
def test_a_format_is_recognised_and_gives_the_same_boxes(labelled, format, name, content, text):
    root = labelled(name, "\ufeff" + content.replace("\n", "\r\n"))
    for found in (survey(root), survey(root / name), survey(root, format=format.upper())):
        assert (found.format, found.problems) == (format, [])
        (sample,) = found.samples
        np.testing.assert_allclose(sample.quads, [WORD, BLUR], atol=1e-3)
        assert (sample.name, sample.texts[0], sample.ignore.tolist()) == ("a.png", text, [False, True])


def test_every_format_is_in_that_comparison_but_those_that_have_no_flag_or_hold_their_images():
    assert {format.name for format in FORMATS} - {case[0] for case in SAME_BOXES} == {
        "yolo",
        "pdf",
        "tf-object-detection",
    }


@each_format
def test_a_damaged_file_never_gives_anything_but_boxes_or_an_input_error(labelled, format, name, content, text):
    rng, refused = np.random.default_rng(0), 0
    root = labelled(name, content)
    for _ in range(40):
        start = rng.integers(len(content))
        junk = rng.choice(["", "null", "[]", "{}", '"', "-", "1e99", "NaN", "<", "\n"])
        (root / name).write_text(content[:start] + junk + content[start + rng.integers(1, 6) :], "utf-8")
        try:
            assert all(np.isfinite(sample.quads).all() for sample in read_labels(root))
        except InputError:
            refused += 1
    assert refused


# A 100x20 box about (100, 50), turned clockwise on screen by the angle whose sine is 0.6.
TURNED = [[66, 12], [146, 72], [134, 88], [54, 28]]
RADIANS = math.asin(0.6)
DEGREES = math.degrees(RADIANS)
ROTATION = f"<attributes><attribute><name>rotation</name><value>{DEGREES}</value></attribute></attributes>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.gt", f"0 0 50 40 100 20 {RADIANS}"),
        ("a.xml", voc(f"<robndbox><cx>100</cx><cy>50</cy><w>100</w><h>20</h><angle>{RADIANS}</angle></robndbox>")),
        ("a.xml", voc(bndbox(50, 40, 150, 60) + ROTATION)),
        ("all.xml", cvat(f'<box xtl="50" ytl="40" xbr="150" ybr="60" rotation="{DEGREES}"/>')),
        ("all.xml", cvat(f'<ellipse cx="100" cy="50" rx="50" ry="10" rotation="{DEGREES}"/>')),
        ("all.json", coco({"bbox": [50, 40, 100, 20], "segmentation": [], "attributes": {"rotation": DEGREES}})),
        ("all.json", label_studio(region("a", x=33, y=12, width=50, height=20, rotation=DEGREES))),
        ("labels/a.txt", "0 0.33 0.12 0.73 0.72 0.67 0.88 0.27 0.28"),
        ("labels/a.txt", "0 0.33 0.12 0.53 0.42 0.73 0.72 0.67 0.88 0.27 0.28"),
    ],
)
def test_each_tools_turned_box_turns_the_right_way(labelled, name, content):
    np.testing.assert_allclose(read_labels(labelled(name, content))[0].quads, [TURNED], atol=1e-3)


@pytest.mark.parametrize("line", ["0 0.3 0.25 0.5 0.3", "0 0,3 0,25 0,5 0,3"])
def test_a_yolo_box_is_a_centre_and_a_size_in_fractions(files, line):
    root = files({"images/a.png": (200, 100), "labels/a.txt": line, "labels/classes.txt": "text", "train.txt": "a.png"})
    np.testing.assert_allclose(read_labels(root)[0].quads, [WORD], atol=1e-3)


def test_the_first_ctw1500_release_measures_its_points_from_the_box(labelled):
    offsets = [f"{x},0" for x in (0, 20, 40, 50, 60, 80, 100)] + [f"{x},30" for x in (100, 80, 60, 50, 40, 20, 0)]
    np.testing.assert_allclose(read_labels(labelled("a.txt", ",".join(["10,10,110,40", *offsets])))[0].quads, [WORD])


def test_a_price_after_a_whole_box_is_text_and_a_closed_ring_is_a_polygon(labelled):
    (sample,) = read_labels(labelled("a.txt", "20,50,90,50,90,80,20,80,7,409, net\n10,10,110,10,110,40,10,40,Sale"))
    assert sample.texts == ("7,409, net", "Sale")
    assert read_labels(labelled("a.txt", "10,10,110,10,110,40,10,40,10,10,Sale"))[0].texts == ("Sale",)


def test_a_few_polygons_among_quads_are_ambiguous_until_the_format_is_given(labelled):
    root = labelled("a.txt", "20,50,90,50,90,80,20,80,x\n" * 9 + "10,10,60,10,110,10,110,40,10,40,Sale")
    with pytest.raises(InputError, match=r"could be icdar2015 .* or polygons .*--format"):
        read_labels(root)
    np.testing.assert_allclose(read_labels(root, format="total-text")[0].quads[-1], WORD, atol=1e-3)
    assert read_labels(root, format="sroie")[0].texts[-1] == "10,40,Sale"


def test_two_formats_in_one_folder_are_named_and_either_can_be_chosen(files):
    root = files({"a.png": (200, 100), "a.txt": "0 0.5 0.5 0.1 0.1", "a.xml": voc(bndbox(10, 10, 110, 40))})
    with pytest.raises(InputError, match=r"could be yolo \(as .*a\.txt is\) or voc \(as .*a\.xml is\)"):
        read_labels(root)
    assert read_labels(root, format="Pascal VOC")[0].quads.tolist() == [WORD]
    with pytest.raises(InputError, match=r"no label format 'kitti'; choose from coco, .*yolo"):
        read_labels(root, format="kitti")


def test_labelme_uses_its_embedded_image_where_there_is_no_file(files):
    image = files({"b.png": (200, 100)}) / "b.png"
    root = files({"a.json": labelme({"points": WORD}, imageData=base64.b64encode(image.read_bytes()).decode())})
    image.unlink()
    (sample,) = read_labels(root)
    assert (sample.name, image_size(sample.image), sample.quads.tolist()) == ("a.png", (100, 200), [WORD])


def test_label_studio_takes_the_latest_annotation_that_was_not_cancelled(labelled, caplog):
    annotations = [
        {"result": [region("a", **PER_CENT)], "updated_at": "2024-02-01"},
        {"result": [], "updated_at": "2024-01-01"},
        {"result": [], "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    (sample,) = read_labels(labelled("all.json", label_studio(annotations=annotations)))
    np.testing.assert_allclose(sample.quads, [WORD], atol=1e-3)
    assert "of the task's 2 annotations" in caplog.text


def test_a_line_is_masked_and_several_classes_are_pointed_out(labelled, caplog):
    shapes = '<polyline points="10,10;110,10;110,40;10,40"/>' + "".join(
        f'<box label="{label}" xtl="{x}" ytl="50" xbr="90" ybr="80"/>' for label, x in (("word", 20), ("logo", 60))
    )
    assert read_labels(labelled("all.xml", cvat(shapes)))[0].ignore.tolist() == [True, False, False]
    assert "all.xml:2: a 'polyline' shape is no region" in caplog.text
    assert "all 2 classes are read as text: 'word' (1), 'logo' (1)" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", labelme({"points": WORD})[:-9], r"a\.json:1: is not valid JSON"),
        ("a.json", labelme({"points": WORD}, {"label": "x"}), r"a\.json:shapes\[1\]: 'points' is missing"),
        ("a.json", labelme({"points": [[1, "two"]]}), "found 'two' where a number is expected"),
        ("a.json", labelme({"points": [[1, math.nan]]}), "found the coordinate nan"),
        ("a.json", labelme(imageWidth=400, imageHeight=200), "for a 400x200 image, but a.png is 200x100"),
        ("a.json", labelme().encode("utf-16"), "not UTF-8"),
        ("a.xml", voc("<name>x</name>"), r"a\.xml:2: the object has no <bndbox>"),
        ("a.xml", voc(bndbox(1, 1, 9, 9))[:-5], r"a\.xml:2: is not valid XML"),
        ("a.txt", "0 0.5 0.5 0.2 0.1 0.7", r"a\.txt:1: found 6 numbers; a box needs a class and 4"),
        ("all.json", coco({"image_id": 8, "bbox": [1, 1, 9, 9]}), r"annotations\[0\]: no image has the id '8'"),
        ("all.json", coco({"bbox": [50, 50, 9, 9, 0.3]}), "where a list of 4 numbers is expected"),
        ("all.json", json.dumps([{"ocr": "a.png", "bbox": [{"original_width": 200}]}]), "JSON-MIN"),
        ("all.xml", '<annotations>\n<track id="0"/></annotations>', r"all\.xml:2: holds video tracks"),
        ("Label.txt", "a.png\t[{'points': []}]", r"Label\.txt:1: the boxes are not valid JSON at column 9"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place_and_cause(labelled, name, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(labelled(name, content))


def runs(pixels):
    return [0] * int(pixels[0]) + [len(list(run)) for _, run in itertools.groupby(pixels)]


MASK = cv2.fillPoly(np.zeros((100, 200), np.uint8), [np.array(TURNED) * 2 - 1], 1, shift=1)
COCO_MASK = {"bbox": [54, 12, 92, 76], "segmentation": {"counts": runs(MASK.T.ravel()), "size": [100, 200]}}
CVAT_RUNS = str(runs(MASK[10:90, 50:150].ravel()))[1:-1]
LABELME_MASK = base64.b64encode(cv2.imencode(".png", MASK[10:90, 50:150] * 255)[1]).decode()
BEZIER = [66, 12, 86, 27, 126, 57, 146, 72, 134, 88, 114, 73, 74, 43, 54, 28]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.xml", cvat(f'<mask rle="{CVAT_RUNS}" left="50" top="10" width="100" height="80"/>')),
        ("all.json", coco(COCO_MASK)),
        ("a.json", labelme({"shape_type": "mask", "points": [[50, 10], [149, 89]], "mask": LABELME_MASK})),
        ("all.json", coco({"bbox": [54, 12, 92, 76], "bezier_pts": BEZIER})),
    ],
    ids=["cvat", "coco", "labelme", "bezier"],
)
def test_a_mask_or_a_curve_gives_the_turned_box_and_not_the_upright_one(labelled, name, content):
    np.testing.assert_allclose(read_labels(labelled(name, content))[0].quads, [TURNED], atol=2)


def test_cocos_compressed_counts_and_runs_over_whole_columns_are_read(labelled):
    # 1,010 pixels of background; 30, 70, 30, 70 and 29 in turn; then the rest.
    packed = {"segmentation": {"counts": "bo0n0V200OSXb0", "size": [100, 200]}}
    whole = {"segmentation": {"counts": [5050, 300, 14650], "size": [100, 200]}}
    (sample,) = read_labels(labelled("all.json", coco(packed, whole)))
    expected = [[[10, 10], [13, 10], [13, 40], [10, 40]], [[50, 0], [54, 0], [54, 100], [50, 100]]]
    np.testing.assert_allclose(sample.quads, expected, atol=1e-3)


def test_a_cvat_mask_is_text_though_a_crowd_is_not(labelled):
    masks = [COCO_MASK | {"iscrowd": 1} | more for more in ({"attributes": {"occluded": False}}, {})]
    assert read_labels(labelled("all.json", coco(*masks)))[0].ignore.tolist() == [False, True]


@pytest.mark.parametrize(
    "points",
    [
        "0.625 0.725 0.875 0.725 0.875 0.875 0.625 0.875",
        "0.625 0.725 2 0.875 0.725 2 0.875 0.875 1 0 0 0",
        "0.625 0.725 1 0.875 0.725 1",
        "0.65 0.85 0.85 0.85",
    ],
)
def test_a_yolo_pose_gives_its_box(labelled, points):
    (sample,) = read_labels(labelled("a.txt", f"0 0.75 0.8 0.25 0.15 {points}"))
    np.testing.assert_allclose(sample.quads, [[[125, 72.5], [175, 72.5], [175, 87.5], [125, 87.5]]], atol=1e-3)


def test_no_turned_box_or_outline_is_taken_for_a_yolo_pose(labelled):
    rng, lines, areas = np.random.default_rng(0), [], []
    for _ in range(2000):
        sides = rng.uniform(4, 60, 2)
        corners = cv2.boxPoints((rng.uniform(0, 100, 2) * (2, 1), sides, rng.uniform(0, 360)))
        outline = np.linspace(corners, np.roll(corners, -1, 0), rng.integers(1, 4), False, axis=1).reshape(-1, 2)
        lines.append(" ".join(map(str, [0, *(np.roll(outline, rng.integers(9), 0) / (200, 100)).flat])))
        areas.append(sides.prod())
    (sample,) = read_labels(labelled("a.txt", "\n".join(lines)))
    np.testing.assert_allclose([cv2.contourArea(quad) for quad in sample.quads], areas, rtol=0.01)


def test_a_text_that_looks_like_a_flag_is_one_only_on_every_line(labelled):
    plain, flagged = "10 10 110 10 110 40 10 40 Sale\n", "20 50 90 50 90 80 20 80 Room 1\n"
    (sample,) = read_labels(labelled("a.txt", flagged + plain * 2))
    assert (sample.texts[0], sample.ignore.any()) == ("Room 1", False)
    with pytest.raises(InputError, match=r"could be dota .* or icdar2015"):
        read_labels(labelled("a.txt", flagged * 2 + plain))


def test_an_illegible_single_point_among_polygons_is_ignored(labelled):
    (sample,) = read_labels(labelled("a.txt", "10,10,60,10,110,10,110,40,60,35,10,40,Sale\n21,28,###"))
    assert sample.ignore.tolist() == [False, True]


def test_a_skeleton_is_an_ignored_region(labelled):
    joints = "".join(f'<points points="{x},{y}"/>' for x, y in WORD)
    (sample,) = read_labels(labelled("all.xml", cvat(f"<skeleton>{joints}</skeleton>")))
    assert (sample.quads.tolist(), sample.ignore.tolist()) == ([WORD], [True])


def test_a_deleted_object_gives_no_box(labelled):
    objects = (f"<deleted>{deleted}</deleted>{bndbox(10, 10, 110, 40 + deleted)}" for deleted in (1, 0))
    assert read_labels(labelled("a.xml", voc(*objects)))[0].quads.tolist() == [WORD]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a_GT.txt", '255 0 0 60 45 50 30 70 60 "T"', "a letter of ICDAR 2013's segmentation task"),
        ("all.json", label_studio(region("a", imageDataURL="") | {"type": "bitmask"}), "'bitmask' region is not read"),
        ("all.json", label_studio(region("a", knots=[]) | {"type": "spline"}), "'spline' region is not read"),
        ("all.xml", cvat('<cuboid xtl1="3"/>'), "a <cuboid> shape is not read"),
        ("all.xml", cvat('<mask rle="0, 5" left="1" top="1" width="9" height="9"/>'), "do not fill 9x9"),
        ("labels.json", json.dumps({"a.png": {"polygons": [WORD, BLUR], "labels": ["###"]}}), "each of 2 polygons"),
    ],
)
def test_a_shape_that_is_not_understood_is_refused_by_name(labelled, name, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(labelled(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", voc(f"<name>1</name><truncated>1</truncated><blurred>1</blurred>{bndbox(10, 10, 110, 40)}")),
        ("a.json", labelme({"label": "true", "points": WORD, "flags": {"blurred": True, "bold": False}})),
        ("all.json", coco({"segmentation": [FLAT_WORD], "attributes": {"blurred": True, "occluded": True}})),
    ],
)
def test_a_flag_that_is_not_understood_is_pointed_out(labelled, name, content):
    (problem,) = survey(labelled(name, content)).problems
    assert "not understood, so their boxes are read as text: 'blurred' (1);" in problem.message


CAR = [[5, 5], [190, 5], [190, 95], [5, 95]]
CLASSES = {"car": CAR, "plate": WORD, "illegible": BLUR}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", voc(*(f"<name>{name}</name>{bndbox(*box[0], *box[2])}" for name, box in CLASSES.items()))),
        ("a.json", labelme(*({"label": name, "points": box} for name, box in CLASSES.items()))),
        ("a.txt", "\n".join(" ".join(map(str, [*np.ravel(box), name, 0])) for name, box in CLASSES.items())),
        ("labels.json", json.dumps({"a.png": {"polygons": [*CLASSES.values()], "types": [*CLASSES]}})),
    ],
    ids=["voc", "labelme", "dota", "doctr"],
)
def test_several_classes_are_pointed_out_and_those_that_are_text_can_be_chosen(labelled, caplog, name, content):
    root = labelled(name, content)
    assert len(read_labels(root)[0].quads) == 3
    assert "all 2 classes are read as text: 'car' (1), 'plate' (1); if only some are, name them" in caplog.text
    found = survey(root, classes=["Plate"])
    assert (found.samples[0].quads.tolist(), found.samples[0].ignore.tolist()) == ([WORD, BLUR], [False, True])
    assert not found.problems
    for misspelt in ("sign", ["car", "plates"]):
        with pytest.raises(InputError, match=r"no box has the class '\w+'; the classes are 'car' \(1\), 'plate'"):
            read_labels(root, classes=misspelt)
    assert [problem.kind for problem in survey(root, classes=["plate", "sign"]).problems] == ["absent-class"]


def test_labels_without_classes_keep_all_their_boxes_when_classes_are_chosen(labelled, caplog):
    assert read_labels(labelled("a.txt", "10,10,110,10,110,40,10,40,x"), classes="plate")[0].quads.tolist() == [WORD]
    assert "so all boxes are read as text" in caplog.text
