import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import obstore.store
import pytest

from tfpipe._common import bucket_client, bucket_lease
from tfpipe._common.bucket_client import AccessError, BucketError
from tfpipe._common.files import as_path, atomic_path, discard, locked, read_part
from tfpipe._common.output_folder import NotOursError, write_output
from tfpipe.errors import InputError

DENIED = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture
def folder(bucket):
    return as_path(bucket)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(bucket_lease, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(bucket_lease, "EXPIRY_SECONDS", 1.0)


@pytest.mark.parametrize("url", ["s3://b/x/y", "S3://b/x/y/", Path("s3://b/x/y"), "s3://b//x/y"])
def test_a_url_keeps_its_two_slashes_however_it_arrives(url):
    path = as_path(url)
    assert [str(path), os.fspath(path / "z"), f"{path.parent}"] == ["s3://b/x/y", "s3://b/x/y/z", "s3://b/x"]
    assert str(path.parent.parent.parent) == "s3://b"
    assert str(pickle.loads(pickle.dumps(path))) == "s3://b/x/y"


@pytest.mark.parametrize("url", ["ftp://host/x", "ram://x", "s3://"])
def test_another_url_is_refused_with_the_forms_that_work(url):
    with pytest.raises(InputError, match=r"is a URL that tfpipe cannot open.*gs://BUCKET/FOLDER"):
        as_path(url)


def test_a_folder_in_a_bucket_behaves_as_a_local_one(folder, tmp_path):
    def observed(root):
        for name in ("a b/é #1%20.txt", "a b/deep/empty", "a/x.txt", "a.txt"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("" if "empty" in name else name)
        with (root / "a.txt").open("a") as file:
            file.write("+")
        patterns = ("*", "*/", "*/*.txt", "a b/*", "**/*.txt", "none/*")
        found = [sorted(str(path.relative_to(root)) for path in root.glob(pattern)) for pattern in patterns]
        kinds = [(path.exists(), path.is_file(), path.is_dir()) for path in (root / "a", root / "a.txt", root / "a.t")]
        texts = sorted(path.read_text() for path in root.rglob("*") if path.is_file())
        return found, kinds, texts, [read_part(root / "a.txt", start, 3) for start in (1, 5, 9)]

    assert observed(folder) == observed(tmp_path)
    with pytest.raises(FileNotFoundError, match=f"{folder}/none"):
        (folder / "none").read_bytes()


def test_a_large_file_goes_up_in_parts_and_comes_down_in_ranges_despite_faults(folder, network):
    content = np.random.default_rng(0).bytes(9 << 20)
    network.fault_every = 4
    with atomic_path(folder / "large") as staged:
        staged.write_bytes(content)
    assert (folder / "large").read_bytes() == content
    assert sum("partNumber=2" in line for line in network.requests) >= 1
    assert network.faults


def test_a_file_too_large_for_the_store_to_copy_is_copied_through_the_client(folder, network, monkeypatch):
    monkeypatch.setattr(bucket_client, "_MAX_COPY_BYTES", 3)
    (folder / "a").write_bytes(b"four")
    (folder / "a").copy_to(folder / "b")
    assert f"GET /{str(folder)[5:]}/a" in network.requests
    assert (folder / "b").read_bytes() == b"four"


def test_a_listing_is_followed_through_all_its_pages(folder, network):
    def page(name, token):
        entry = f"<Key>{folder.name}/{name}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
        body = f"<ListBucketResult><Contents>{entry}</Contents>{token}</ListBucketResult>"
        return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()

    more = "<NextContinuationToken>more</NextContinuationToken>"
    network.before = lambda line: page("b", "") if "token=more" in line else page("a", more)
    assert list(folder.entries()) == bucket_client.objects_below(str(folder)) == ["a", "b"]


def test_a_folder_is_out_of_sight_until_its_last_file_is_there(folder, network):
    network.before = lambda line: DENIED if line.endswith("/top") else None
    with pytest.raises(AccessError):
        write_output(folder / "saved", {"top": b"1", "deep/file": b"2"})
    network.before = lambda _: None
    assert (folder / "saved/deep/file").is_file()
    assert not (folder / "saved").exists()
    assert not list(folder.glob("saved*"))
    write_output(folder / "saved", {"top": b"3"})
    assert [path.name for path in (folder / "saved").iterdir()] == ["top"]
    discard(folder / "saved")
    assert bucket_client.objects_below(str(folder)) == [".tfpipe-written"]


def test_only_what_tfpipe_wrote_is_replaced(folder):
    write_output(folder / "ours", b"1")
    write_output(folder / "ours", b"2")
    (folder / "theirs").write_bytes(b"mine")
    with pytest.raises(NotOursError, match=f"{folder}/theirs"):
        write_output(folder / "theirs", b"3")
    assert [(folder / name).read_bytes() for name in ("ours", "theirs")] == [b"2", b"mine"]


def test_appends_from_several_writers_are_all_kept_once(folder, network):
    network.fault_every = 7
    with ThreadPoolExecutor(2) as pool:
        list(pool.map((folder / "log").append, [b"%d " % number for number in range(8)]))
    assert sorted((folder / "log").read_text().split()) == list("01234567")


def test_a_missing_bucket_and_refused_keys_are_named(network):
    with pytest.raises(BucketError, match="there is no bucket s3://absent"):
        as_path("s3://absent/data").exists()
    network.before = lambda _: DENIED
    for ask in (as_path("s3://tests/x").is_file, as_path("s3://tests/x").is_dir):
        with pytest.raises(AccessError, match=r"s3://tests/x: access is denied; .* AWS_ variables"):
            ask()


def test_no_client_is_made_that_would_ask_a_metadata_service_that_is_turned_off(monkeypatch):
    monkeypatch.setattr(obstore.store, "from_url", lambda *_, **__: pytest.fail("a client was made"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(AccessError, match="there are no credentials"):
        as_path("s3://never-opened/x").is_file()


def test_a_lock_is_refused_while_its_holder_lives_and_free_once_it_lets_go(folder, short_leases):
    def try_it():
        with locked(folder / ".lock", "it is busy"):
            pass

    with ThreadPoolExecutor(1) as other:
        with locked(folder / ".lock", "it is busy"):
            try_it()
            assert "it is busy" in str(other.submit(try_it).exception())
        other.submit(try_it).result()
    assert not folder.exists()


def test_a_dead_holders_lock_goes_to_one_of_those_that_wait_for_it(folder, short_leases):
    (folder / ".lock").write_bytes(b"of a job that was killed")
    started = time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        won = pool.map(bucket_lease.Lease.acquire, [bucket_lease.Lease(f"{folder}/.lock") for _ in range(2)])
    assert sorted(won) == [False, True]
    assert time.monotonic() - started > bucket_lease.EXPIRY_SECONDS


def test_a_holder_that_was_taken_for_dead_writes_no_more(folder, short_leases):
    def stand_still_and_write():
        with locked(folder / ".lock"):
            bucket_client.write(f"{folder}/.lock", b"of the job that took over")
            threading.Event().wait(bucket_lease.EXPIRY_SECONDS / 2)
            (folder / "late").write_bytes(b"")

    with pytest.raises(bucket_lease.LostLeaseError, match="another has taken"):
        stand_still_and_write()
    assert bucket_client.objects_below(str(folder)) == [".lock"]


def test_a_holders_appends_cost_no_request_and_are_sent_before_its_next_write(folder, network):
    with locked(folder / ".lock"):
        for _ in range(50):
            (folder / "log").append(b".")
        assert not any("/log" in line for line in network.requests)
        (folder / "checkpoint").write_bytes(b"")
        assert [line.rpartition("/")[2] for line in network.requests if line.startswith("PUT")][-2:] == [
            "log",
            "checkpoint",
        ]
        (folder / "log").append(b"!")
    assert (folder / "log").read_bytes() == b"." * 50 + b"!"
