import io
import json
import os
import struct
import subprocess
import sys

import PIL.Image
import pytest

from tfpipe.errors import InputError
from tfpipe.sources.labels import read_labels
from tfpipe.sources.problems import MAX_BOXES, MAX_IMAGE_LABEL_BYTES, MAX_LABEL_BYTES

LINE = "1,1,9,1,9,9,1,9\n"

# The cap is set once the libraries are loaded, so that it measures the refusal alone.
UNDER_A_CAP = """
import resource, sys, psutil
from tfpipe.errors import InputError
from tfpipe.sources.labels import read_labels
read_labels(sys.argv[1] + "/sound")
cap = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in sys.argv[2:]:
    try:
        read_labels(sys.argv[1] + "/" + name)
    except InputError as error:
        print(name, repr(str(error)))
"""


def jpeg_that_claims(width, height):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (16, 16)).save(buffer, "JPEG")
    content = buffer.getvalue()
    size_at = content.index(b"\xff\xc0") + 5
    return content[:size_at] + struct.pack(">HH", height, width) + content[size_at + 4 :]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce a cap on address space")
def test_input_past_each_limit_is_refused_under_a_memory_cap(files):
    laughs = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    cases = {
        "pixels/a.txt": (LINE, "over 128,000,000 pixels"),
        "lines/a.txt": (LINE * 1_500_000, "over 50,000 boxes"),
        "shapes/a.json": (json.dumps({"shapes": [{"points": [1, 1]}] * (MAX_BOXES + 1)}), "over 50,000 boxes"),
        "text/a.txt": (LINE, "over the limit of 32 MiB"),
        "json/all.json": ('{"images": [{"file_name": ', "over the limit of 512 MiB"),
        "nested/a.json": ('{"shapes": ' + "[" * 1_000_000, "recursion"),
        "laughs/a.xml": (f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><annotation>&e10;</annotation>', "never expanded"),
    }
    expected = {name.split("/")[0]: finding for name, (_, finding) in cases.items()}
    files({f"{folder}/a.jpg": (16, 16) for folder in [*expected, "sound"]} | {"sound/a.txt": LINE})
    root = files({name: case[0] for name, case in cases.items()} | {"pixels/a.jpg": jpeg_that_claims(60_000, 60_000)})
    os.truncate(root / "text/a.txt", MAX_IMAGE_LABEL_BYTES + 1)
    os.truncate(root / "json/all.json", MAX_LABEL_BYTES + 1)
    run = subprocess.run([sys.executable, "-c", UNDER_A_CAP, root, *expected], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    refusals = dict(line.split(" ", 1) for line in run.stdout.splitlines())
    for name, finding in expected.items():
        assert finding in refusals[name]


def test_an_external_entity_is_not_read(files):
    root = files({"a.png": (16, 16), "secret.key": "hunter2"})
    doctype = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{(root / "secret.key").as_uri()}">]>'
    with pytest.raises(InputError, match="entity 'x'") as raised:
        read_labels(files({"a.xml": f"{doctype}<annotation><filename>&x;</filename></annotation>"}))
    assert "hunter2" not in str(raised.value)


def test_as_many_boxes_as_the_limit_are_read(files):
    assert len(read_labels(files({"a.png": (16, 16), "a.txt": LINE * MAX_BOXES}))[0].quads) == MAX_BOXES
