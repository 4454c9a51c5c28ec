import errno
from pathlib import Path

import pytest

from tfpipe._common.files import atomic_path, local_path, write_whole
from tfpipe._common.output_folder import LEDGER, NotOursError, OutputFolder, check_output, read_content, write_output
from tfpipe.errors import InputError


def test_its_own_file_is_replaced_even_after_the_folder_has_moved(tmp_path):
    write_output(tmp_path / "a" / "sheet.png", b"first")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    write_output(moved / "sheet.png", b"second")
    assert (moved / "sheet.png").read_bytes() == b"second"


def test_a_file_of_the_users_and_an_edited_one_are_neither_replaced_nor_removed(tmp_path):
    (tmp_path / "theirs").write_bytes(b"mine")
    write_output(tmp_path / "edited", b"first")
    (tmp_path / "edited").write_bytes(b"mine")
    for name, finding in (("theirs", "no record of writing it"), ("edited", "changed since")):
        with pytest.raises(NotOursError, match=finding):
            write_output(tmp_path / name, b"second")
        with pytest.raises(NotOursError, match=finding):
            OutputFolder(tmp_path).remove(name)
        assert (tmp_path / name).read_bytes() == b"mine"


def test_an_unlisted_file_becomes_its_own_when_it_has_the_same_content_or_is_adopted(tmp_path):
    for name in ("same", "adopted"):
        (tmp_path / name).write_bytes(b"old")
    write_output(tmp_path / "same", b"old")
    OutputFolder(tmp_path).adopt("adopted")
    for name in ("same", "adopted"):
        write_output(tmp_path / name, b"new")
        assert (tmp_path / name).read_bytes() == b"new"


@pytest.mark.parametrize(("link", "name"), [("sub", "sub/file"), ("file", "file"), (LEDGER, "file")])
def test_no_link_is_followed_out_of_the_folder(tmp_path, link, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out" / link).symlink_to(tmp_path / "elsewhere" / ("" if link == "sub" else "file"))
    with pytest.raises(NotOursError, match="leads out of"):
        OutputFolder(tmp_path / "out").write(name, b"new")
    assert not list((tmp_path / "elsewhere").iterdir())


def test_a_ledger_that_was_cut_short_still_takes_entries(tmp_path):
    (tmp_path / LEDGER).write_text('\n{"name": "fi')
    write_output(tmp_path / "file", b"first")
    assert OutputFolder(tmp_path).owns("file")


@pytest.mark.parametrize("url", ["s3://bucket/file", Path("gs://bucket/file")])
def test_a_url_never_becomes_a_local_folder(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for write in (check_output, OutputFolder, lambda target: write_whole(target, b"")):
        with pytest.raises(InputError, match="is a URL"):
            write(url)
    assert not list(tmp_path.iterdir())


def test_a_tilde_is_the_home_folder_or_else_part_of_a_name():
    assert local_path("~/out") == Path.home() / "out"
    assert local_path("~no-such-user/out") == Path("~no-such-user/out")


@pytest.mark.parametrize("name", ["n" * 251 + ".txt", "n." + "x" * 253, "\udcff.txt"])
def test_any_name_that_the_file_system_takes_can_be_written_twice(tmp_path, name):
    for content in (b"first", b"second"):
        write_output(tmp_path / name, content)
    assert (tmp_path / name).read_bytes() == b"second"


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"model\.onnx"), atomic_path(tmp_path / "model.onnx"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_folder_is_replaced_as_a_whole_unless_something_was_added(tmp_path):
    write_output(tmp_path / "set", {"a": b"1", "deep/b": b"2"})
    (tmp_path / "set/.DS_Store").touch()
    write_output(tmp_path / "set", {"a": b"3"})
    assert read_content(tmp_path / "set") == {"a": b"3"}
    assert {path.name for path in tmp_path.iterdir()} == {"set", LEDGER}
    (tmp_path / "set/notes").write_bytes(b"mine")
    with pytest.raises(NotOursError, match="changed since"):
        write_output(tmp_path / "set", {"a": b"4"})
    assert read_content(tmp_path / "set") == {"a": b"3", "notes": b"mine"}
