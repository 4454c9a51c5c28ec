"""Text files of boxes, as people save and type them."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfpipe.east.maps import make_maps
from tfpipe.errors import InputError
from tfpipe.sources.labels import read_labels, survey
from tfpipe.tasks.east.evaluation import parse_boxes

BOX = [[10, 10], [110, 10], [110, 40], [10, 40]]
LINE = "10,10,110,10,110,40,10,40"
CLEAN = f"{LINE},Café\n20,50,90,50,90,80,20,80,###\n"


@pytest.fixture
def folder(files):
    return lambda labels: files({"img_1.png": (1000, 300), "gt_img_1.txt": labels})


@pytest.fixture
def read(folder):
    return lambda labels: read_labels(folder(labels))[0]


@pytest.mark.parametrize("start", range(4))
@pytest.mark.parametrize("direction", [1, -1])
def test_any_start_corner_and_winding_silently_gives_the_same_maps(folder, start, direction):
    found = survey(folder(",".join(map(str, np.roll(BOX[::direction], start, axis=0).ravel()))))
    assert found.problems == []
    (sample,) = found.samples
    assert sample.quads.tolist() == [BOX]
    for made, expected in zip(*(make_maps(quads, None, (64, 128)) for quads in (sample.quads, [BOX])), strict=True):
        np.testing.assert_array_equal(made, expected)


@pytest.mark.parametrize(
    ("line", "quad"),
    [("10,10,110,10,10,40,110,40", BOX), ("10,10,110,10,12,40,110,44", [[10, 10], [110, 10], [110, 44], [12, 40]])],
)
def test_corners_in_z_order_give_the_box_they_span_and_audit_names_the_line(folder, cli, line, quad):
    root = folder(f"\n{line},word")
    assert read_labels(root)[0].quads.tolist() == [quad]
    assert "gt_img_1.txt:2: the corners cross over" in cli("audit", root).stdout


@pytest.mark.parametrize("line", ["10,10,110,10,110,40,110,40", "10,10,20,20,30,30,40,40", "5,5,5,5,5,5,5,5"])
def test_a_degenerate_box_is_masked_and_reported_and_the_image_kept(read, caplog, line):
    sample = read(f"200,10,300,10,300,40,200,40,kept\n{line},lost")
    assert sample.ignore.tolist() == [False, True]
    assert make_maps(sample.quads, sample.ignore, (64, 320)).mask[:, :30].min() == 0
    assert "gt_img_1.txt:2: the box has a corner twice or no area" in caplog.text


SAME_AS_CLEAN = {
    "byte-order mark": "\ufeff" + CLEAN,
    "joined files": "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,,,,,,\n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces around commas": CLEAN.replace(",", " , "),
    "spaces": CLEAN.replace(",", "  "),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimals": CLEAN.replace("0,", "0.00,"),
    "exponents": CLEAN.replace("110,", "1.1e+02,"),
    "decimal commas": CLEAN.replace("0,", "0,0;"),
    "all quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "quoted mark": CLEAN.replace("###", '"###"'),
    "header": "X1,Y1,X2,Y2,X3,Y3,X4,Y4,Text\n" + CLEAN,
    "title and header": "Shop signs\n\nx1,y1,x2,y2,x3,y3,x4,y4,text\n" + CLEAN,
}


@pytest.mark.parametrize("labels", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_a_file_as_people_save_it_gives_the_clean_result(read, labels):
    sample = read(labels)
    assert sample.quads.tolist() == [BOX, [[20, 50], [90, 50], [90, 80], [20, 80]]]
    assert (sample.texts, sample.ignore.tolist()) == (("Café", "###"), [False, True])


def test_corners_beyond_the_image_stay_and_only_a_box_wholly_outside_is_ignored(read):
    sample = read("-5,-2.5,1100,-2.5,1100,40,-5,40\n1000,10,1100,10,1100,40,1000,40")
    assert sample.quads[0].tolist() == [[-5, -2.5], [1100, -2.5], [1100, 40], [-5, 40]]
    assert sample.ignore.tolist() == [False, True]


@pytest.mark.parametrize(
    "text", ["100,000", "1,000,000", "12,50", '"SALE', '"Hi"', "a, b,", "nan", "#1", "a\u2028b", ""]
)
def test_the_text_is_all_that_follows_the_eighth_number(read, text):
    sample = read(f"1,1,9,1,9,5,1,5,{text}\n{LINE},next")
    assert (sample.texts, sample.ignore.any()) == ((text, "next"), False)
    assert sample.quads[0].tolist() == [[1, 1], [9, 1], [9, 5], [1, 5]]


def test_a_header_alone_is_an_image_without_text(read):
    assert read("x1,y1,x2,y2,x3,y3,x4,y4,text").texts == ()


def test_a_box_without_text_is_an_ordinary_box(read):
    sample = read(LINE)
    assert (sample.quads.tolist(), sample.texts, sample.ignore.tolist()) == ([BOX], ("",), [False])


@pytest.mark.parametrize("text", ["###,,", '1,"###"', "Thai,###", '" ""###"""'])
def test_the_illegible_mark_counts_among_other_cells(read, text):
    assert read(f"{LINE},{text}").ignore.tolist() == [True]


@pytest.mark.parametrize("line", ['38, 43, 920, 215, "Tired"', '38 43 920 215 "Tired"', "38,43,920,215,Tired"])
def test_four_numbers_are_an_upright_box(read, line):
    sample = read(line)
    assert (sample.quads.tolist(), sample.texts) == ([[[38, 43], [920, 43], [920, 215], [38, 215]]], ("Tired",))


REFUSED = {
    "seven numbers": ("1,1,9,1,9,5,1", ":1: found 7 numbers; a quad needs 8"),
    "seven and a text": ("1,1,9,1,9,5,1,5 APPLES", ":1: found 7 numbers and then '5 APPLES'; a quad needs 8"),
    "a word among them": ("1,1,9,4,nine,5,1,5,text", ":1: found 4 numbers and then 'nine,5,1,5,text'; a quad needs 8"),
    "nan": ("1,1,nan,1,9,5,1,5", ":1: found 2 numbers and then 'nan,1"),
    "nan first": (f"nan,1,9,1,9,5,1,5\n{LINE}", ":1: found 0 numbers and then 'nan,1"),
    "overflow": ("1,1,1e999,1,9,5,1,5", ":1: found the coordinate inf"),
    "a quad cut to four": (f"{LINE}\n10,10,110,12", ":2: found 4 numbers; a quad needs 8"),
    "width and height": ("200,100,50,20,word", r":1: the box ends at \(50, 20\), before it starts"),
    "pairs": ("10,10\t110,10\t110,40\t10,40\tword", ":1: found 4 numbers"),
    "thousands or decimals": ("10;10;1,100;10;110;40;10;40", ":1: found 2 numbers and then '1,100"),
    "thousands with points": ("10;10;1.100;10;110;40;10;40", ":1: found 2 numbers .*mark for thousands"),
    "a word in the first upright box": ('n/a, 1, 9, 5, "a"\n1, 1, 9, 5, "b"', ":1: found 0 numbers"),
    "an index first": (f"1,{LINE},a\n2,20,50,90,50,90,80,20,80,b", ":1: each line seems to start with an index"),
    "labels of a larger image": ("".join(f'{x},9,{x + 50},30,"a"\n' for x in (9, 1100, 1200, 1300)), ": 3 of 4 boxes"),
    "other columns": (f"x1,x2,x3,x4,y1,y2,y3,y4\n{LINE}", ":1: the columns .* are not in the order"),
    "size columns": ("x,y,w,h\n10,10,100,30", ":1: the columns .* are not in the order"),
    "only the transcript": ("Dear customer", ":1: found 0 numbers"),
    "fractions": ("0.1,0.1,0.5,0.1,0.5,0.3,0.1,0.3,word", ": its coordinates are fractions"),
    "UTF-16": (CLEAN.encode("utf-16"), ": holds zero bytes, so it is not UTF-8"),
    "a Windows code page": (CLEAN.encode("cp1252"), ":1: holds the byte 0xe9, so it is not UTF-8"),
}


@pytest.mark.parametrize(("labels", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_for_sure_is_an_error_with_place_and_cause(read, labels, message):
    with pytest.raises(InputError, match=r"gt_img_1\.txt" + message):
        read(labels)


def test_all_2000_words_of_a_page_get_geometry(read):
    corners = [(x, y, x + 16, y, x + 16, y + 6, x, y + 6) for x in range(0, 1000, 20) for y in range(1, 321, 8)]
    sample = read("\n".join(",".join(map(str, quad)) + ",word" for quad in corners))
    maps = make_maps(sample.quads, None, (324, 1000))
    assert len(sample.quads) == 2000
    assert all(maps.score[y // 4 + 1, x // 4 + 2] for x, y, *_ in corners)


def test_a_result_file_keeps_its_corners_order_and_scores():
    boxes = parse_boxes(b"10,40,110,40,110,10,10,10,0.75\r\n\r\n" + LINE.encode(), "res_img_1.txt")
    assert (boxes.quads.tolist(), boxes.tails) == ([BOX[::-1], BOX], ("0.75", ""))
    assert parse_boxes("", "res_img_1.txt").quads.shape == (0, 4, 2)
    with pytest.raises(InputError, match=r"(?s)res_img_1\.txt:1: found 3 numbers.*res_img_1\.txt:3: found 2"):
        parse_boxes(f"1,2,3\n{LINE}\n1,2", "res_img_1.txt")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.floats(-1e4, 1e4, width=32), min_size=8, max_size=8),
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.text('0123456789,; "#ab', max_size=12),
)
def test_no_text_changes_the_corners_before_it(corners, separator, text):
    # Between semicolons, 1.375 may mean thousands, and is refused.
    assume(separator != ";" or not any(re.fullmatch(r"[1-9]\d?\.\d{3}", repr(corner)) for corner in corners))
    boxes = parse_boxes(separator.join([*map(repr, corners), text]), "file")
    assert boxes.quads.ravel().tolist() == corners
