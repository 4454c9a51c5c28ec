"""Requests to S3, Google Cloud Storage and Azure, by URL. This is the only module that calls obstore."""

import contextlib
import errno
import functools
import itertools
import math
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe._common.parallel import WorkerProcess
from tfpipe.errors import TfpipeError

# Each scheme's name for its environment variables.
SCHEMES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
# A store is slow to answer and limits each connection, so speed comes from many small requests at once.
REQUESTS_AT_ONCE = 128
PIECE_BYTES = 1 << 20
_PIECES_AT_ONCE = 16
# The library's 30 s cover a request's body too, which a slow uplink cannot send in that time.
_TIMEOUT = "120s"
# The library retries failed requests and resumes downloads, but gives up on other answers that are cut short.
_ATTEMPTS = 3
_MAX_RACES = 100
# S3 takes at most 10,000 parts of at least 5 MiB, and copies at most 5 GiB in one request.
_PART_BYTES, _MAX_PARTS, _MAX_COPY_BYTES = 8 << 20, 10_000, 5 << 30
_AWS_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)


class BucketError(TfpipeError, OSError):
    """A store could not be reached, or did not do what was asked."""


class AccessError(BucketError, PermissionError):
    """A store does not accept the credentials, or does not allow them this."""


class ChangedError(BucketError, FileNotFoundError):
    """The object is no longer the version that was asked for."""


class Version(NamedTuple):
    """Both change whenever an object is written. Google's store compares the second, and the others the first."""

    e_tag: str | None
    version: str | None


class ObjectStatus(NamedTuple):
    """The first two are named as in `os.stat_result`."""

    st_size: int
    st_mtime_ns: int
    version: Version


class ByteRange(NamedTuple):
    """Bytes that lie inside the object with this `e_tag`."""

    url: str
    e_tag: str | None
    start: int
    size: int


class _Connections:
    """What this process holds for its requests.

    The library's threads do not survive a fork, and it cannot start them again: a call in the child would hang. So a
    child of a process that has made requests, such as a PyTorch loader's worker, has a new interpreter make its own.
    """

    def __init__(self) -> None:
        self.stores: dict[str, Any] = {}
        self.has_made_requests = False
        self.start_in_this_process()
        os.register_at_fork(after_in_child=self.start_in_this_process)

    def start_in_this_process(self) -> None:
        self.needs_delegate = self.has_made_requests
        self.pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "tfpipe-request")
        self._delegate: WorkerProcess | None = None
        self._delegate_lock = threading.Lock()

    def delegate[Result](self, call: Callable[[], Result]) -> Result:
        with self._delegate_lock:
            self._delegate = self._delegate or WorkerProcess(_call, {})
            try:
                return self._delegate(call)
            except BaseException as error:
                if not isinstance(error, OSError):  # After an interruption, its late answer would pass for the next.
                    self._delegate.kill()
                    self._delegate = None
                raise


_connections = _Connections()


def _call[Result](call: Callable[[], Result]) -> Result:
    return call()


def _fork_safe[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def safe(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if _connections.needs_delegate:
            return _connections.delegate(functools.partial(safe, *arguments, **options))
        return function(*arguments, **options)

    return safe


def concurrently[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For work that is mostly waiting for a store. After an error, what has not begun is left undone."""
    if len(items := list(items)) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE, "tfpipe-bucket") as pool:
        return list(pool.map(function, items))


@_fork_safe
def status(url: str) -> ObjectStatus:
    found = _request(url, lambda store, key: store.head(key))
    modified_ns = int(found["last_modified"].timestamp()) * 10**9
    return ObjectStatus(found["size"], modified_ns, Version(found["e_tag"], found["version"]))


@_fork_safe
def children(url: str) -> tuple[list[str], list[str]]:
    """The names of the objects in a folder, and of its folders, from all pages of the listing."""

    def names(store: Any, key: str) -> tuple[list[str], list[str]]:
        found = store.list_with_delimiter(key or None)
        # Web consoles make a folder as an empty object of that name, which is then listed inside itself.
        files = [entry["path"] for entry in found["objects"] if entry["path"] != key]
        return [path.rpartition("/")[2] for path in files], [
            path.rpartition("/")[2] for path in found["common_prefixes"]
        ]

    return _request(url, names)


@_fork_safe
def has_objects(url: str) -> bool:
    """Whether a folder has any, from the first page of its listing."""
    return _request(url, lambda store, key: any(store.list(key or None, chunk_size=1)))


@_fork_safe
def objects_below(url: str) -> list[str]:
    """Every object in a folder and its folders, relative to it."""

    def names(store: Any, key: str) -> list[str]:
        paths = (entry["path"] for entry in store.list(key or None).collect())
        return [path.removeprefix(key).lstrip("/") for path in paths if path != key]

    return _request(url, names)


@_fork_safe
def read(url: str) -> tuple[bytes, Version | None]:
    """A small object, in one request. One that is not there is empty and has no version."""

    def get(store: Any, key: str) -> tuple[bytes, Version]:
        answer = store.get(key)
        version = Version(answer.meta["e_tag"], answer.meta["version"])
        return bytes(answer.bytes()), version

    try:
        return _request(url, get)
    except FileNotFoundError:
        return b"", None


@_fork_safe
def read_ranges(ranges: Sequence[ByteRange]) -> list[bytes]:
    """Keep each to `PIECE_BYTES`, since one range is one request."""
    return [_read_range(*ranges)] if len(ranges) == 1 else list(_connections.pool.map(_read_range, ranges))


def in_pieces(whole: ByteRange) -> list[ByteRange]:
    end = whole.start + whole.size
    return [whole._replace(start=at, size=min(PIECE_BYTES, end - at)) for at in range(whole.start, end, PIECE_BYTES)]


def stream(url: str, start: int = 0, size: int | None = None) -> Iterator[bytes]:
    """One version of an object, or as much of this range as it has, in order."""
    found = status(url)
    size = found.st_size - start if size is None else min(size, found.st_size - start)
    pieces = iter(in_pieces(ByteRange(url, found.version.e_tag, start, size)))
    while ranges := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
        yield from read_ranges(ranges)


@contextlib.contextmanager
def downloaded(url: str) -> Iterator[Path]:
    """A temporary file of the same name."""
    with tempfile.TemporaryDirectory(prefix="tfpipe-") as folder:
        copy = Path(folder, url.rpartition("/")[2])
        with copy.open("wb") as file:
            file.writelines(stream(url))
        yield copy


@_fork_safe
def write(url: str, content: bytes | Path) -> None:
    """The object appears whole or not at all. A `Path` is a local file to upload."""
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    part_bytes = max(_PART_BYTES, math.ceil(size / _MAX_PARTS))
    _request(url, lambda store, key: store.put(key, content, chunk_size=part_bytes))


@_fork_safe
def write_if(url: str, content: bytes, expected: Version | None) -> bool:
    """Writes only over the `expected` version, or for None only where there is no object. Returns whether it did."""
    mode = "create" if expected is None else {name: value for name, value in expected._asdict().items() if value}
    try:
        _request(url, lambda store, key: store.put(key, content, mode=mode))
    except FileExistsError, FileNotFoundError:
        # A write whose answer was lost is sent again, and then finds itself in the way, perhaps appended to since.
        return read(url)[0].startswith(content)
    return True


def append(url: str, data: bytes) -> None:
    """The object is written anew, as S3 cannot append. What others append meanwhile is kept."""
    for _ in range(_MAX_RACES):
        content, version = read(url)
        if write_if(url, content + data, version):
            return
    raise BucketError(f"{url}: keeps changing while it is appended to; stop the other jobs that write it.")


@_fork_safe
def copy(url: str, target: str) -> None:
    """Within one bucket."""
    if status(url).st_size <= _MAX_COPY_BYTES:
        _request(url, lambda store, key: store.copy(key, _split(target)[1]))
    else:
        with downloaded(url) as file:
            write(target, file)


@_fork_safe
def delete(url: str) -> None:
    """It is no error if there is no such object."""
    with contextlib.suppress(FileNotFoundError):
        _request(url, lambda store, key: store.delete(key))


def _read_range(wanted: ByteRange) -> bytes:
    options = {"range": (wanted.start, wanted.start + wanted.size), "if_match": wanted.e_tag}
    return _request(wanted.url, lambda store, key: bytes(store.get(key, options=options).bytes()))


def _split(url: str) -> tuple[str, str]:
    """`s3://bucket/a/b` -> (`s3://bucket`, `a/b`)."""
    scheme, _, bucket, *key = url.split("/")
    return f"{scheme}//{bucket}", "/".join(key)


def _request[Result](url: str, send: Callable[[Any, str], Result], attempts: int = _ATTEMPTS) -> Result:
    """`send(store, key)`, with the library's errors as Python's own."""
    from obstore import exceptions

    bucket, key = _split(url)
    variables = f"the {SCHEMES[url.partition(':')[0]]}_ variables in the environment"
    _connections.has_made_requests = True
    try:
        if bucket not in _connections.stores:
            _connections.stores[bucket] = _connect(bucket)
        return send(_connections.stores[bucket], key)
    except (FileNotFoundError, exceptions.BaseError, ValueError) as error:
        if isinstance(error, BucketError):
            raise
        if re.search("NoSuchBucket|ContainerNotFound", str(error)):
            raise BucketError(f"{url}: there is no bucket {bucket}; make it first, or check {variables}.") from None
        # If the answer to an upload's last request is lost, the store no longer knows the upload when asked again.
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError) and "uploadId=" not in str(error):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
        if isinstance(error, exceptions.AlreadyExistsError):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url) from None
        if isinstance(error, exceptions.PreconditionError):
            raise ChangedError(f"{url}: was replaced while it was in use; try again.") from None
        said = " ".join(str(error).partition("Debug source:")[0].split())
        is_denied = re.search("status code: 40[13]", said)  # A listing's refusal has no error class of its own.
        if is_denied or isinstance(error, ValueError) or attempts == 1:
            _connections.stores.pop(bucket, None)  # So that the next call sees variables that have been mended.
            kind, finding = (AccessError, "access is denied") if is_denied else (BucketError, "the request failed")
            raise kind(f"{url}: {finding}; check the address and {variables}. The cause: {said}") from None
    return _request(url, send, attempts - 1)


def _connect(bucket: str) -> Any:
    """The library reads credentials, region and endpoint from the environment."""
    from obstore.store import from_url

    prefix = SCHEMES[bucket.partition(":")[0]]
    settings = {name: value for name, value in os.environ.items() if name.startswith(f"{prefix}_")}
    # Amazon's own clients obey this variable, and the library does not know it.
    if settings.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not any(map(settings.get, _AWS_CREDENTIALS)):
        raise AccessError(
            f"{bucket}: there are no credentials, and AWS_EC2_METADATA_DISABLED forbids asking the machine for its "
            "own; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket."
        )
    endpoints = [value for name, value in settings.items() if "ENDPOINT" in name or name.endswith("_URL")]
    options: Any = {"timeout": _TIMEOUT}
    if any(endpoint.startswith("http://") for endpoint in endpoints):
        options["allow_http"] = True
    return from_url(bucket, client_options=options)
