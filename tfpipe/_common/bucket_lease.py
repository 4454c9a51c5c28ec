"""A lock on a folder in a bucket.

Nothing tells a store that a process has died, so the lock is a lease: an object that its holder writes anew every few
seconds. One that stays the same for long enough is taken over. No two machines' clocks are compared.
"""

import contextlib
import logging
import math
import os
import threading
import time
import uuid
from collections.abc import Iterator

from tfpipe._common import bucket_client as client
from tfpipe.errors import InputError, TfpipeError

_logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 3.0  # Google's store takes one write a second to an object.
EXPIRY_SECONDS = 30.0
_APPEND_SECONDS = 30.0


class LostLeaseError(TfpipeError):
    """Another job holds the folder now, so this one must not write there."""


class Lease:
    """Since its holder is the folder's only writer, it also saves up appends, each of which uploads a whole log."""

    def __init__(self, url: str) -> None:
        self._url, self.folder = url, url.rpartition("/")[0]
        self.thread = threading.get_ident()
        self._holder = uuid.uuid4().hex.encode()
        self._renewed_at = 0.0
        self._renewing, self._uploading, self._noting = threading.Lock(), threading.Lock(), threading.Lock()
        self._unsent: dict[str, bytearray] = {}

    def acquire(self) -> bool:
        """Whether it could be had. A living holder shows itself at its next renewal."""
        seen, seen_at, has_said = None, time.monotonic(), False
        while True:
            try:
                found = client.status(self._url).version
            except FileNotFoundError:
                found = None
            if found and seen and found != seen:
                return False
            seen, waited = found, time.monotonic() - seen_at
            if not found or waited > EXPIRY_SECONDS:
                return self._write_over(found)
            if waited > 2 * RENEWAL_SECONDS and not has_said:
                _logger.info(
                    "%s is locked by a job that seems dead; waiting %g s to be sure", self.folder, EXPIRY_SECONDS
                )
                has_said = True
            time.sleep(RENEWAL_SECONDS / 4)

    def keep(self, released: threading.Event) -> None:
        """Renews the lease until then. A failure is left for the next write to find and report."""
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(TfpipeError):
                self._renew()

    def send_appends_regularly(self, released: threading.Event) -> None:
        while not released.wait(_APPEND_SECONDS):
            with contextlib.suppress(TfpipeError):
                self.before_write()

    def release(self) -> None:
        self.before_write()
        client.delete(self._url)

    def append(self, url: str, data: bytes) -> None:
        with self._noting:
            self._unsent.setdefault(url, bytearray()).extend(data)

    def before_read(self, url: str) -> None:
        if url in self._unsent:
            self.before_write()

    def before_write(self) -> None:
        """Stops a holder that stood still for long enough to be taken for dead, and keeps its writes in order."""
        if time.monotonic() - self._renewed_at > EXPIRY_SECONDS / 2:
            self._renew()
        with self._uploading:
            with self._noting:
                unsent = {url: bytes(data) for url, data in self._unsent.items()}
            client.concurrently(lambda url: self._send(url, unsent[url]), unsent)

    def _send(self, url: str, data: bytes) -> None:
        client.append(url, data)
        with self._noting:
            del self._unsent[url][: len(data)]
            if not self._unsent[url]:
                del self._unsent[url]

    def _renew(self) -> None:
        with self._renewing:
            # Read first, since a renewal may have arrived though it seemed to fail.
            content, version = client.read(self._url)
            if not (content.startswith(self._holder) and self._write_over(version)):
                self._renewed_at = -math.inf
                raise LostLeaseError(
                    f"{self.folder}: this job did not renew its lock for {EXPIRY_SECONDS:g} s, and another has taken "
                    "the folder, so this one writes no more there. Let the other finish, or run this one again."
                )

    def _write_over(self, expected: client.Version | None) -> bool:
        asked_at = time.monotonic()
        # An S3 object's version is a digest, so the content must be new each time.
        if is_written := client.write_if(self._url, b"%b %f" % (self._holder, asked_at), expected):
            self._renewed_at = asked_at
        return is_written


_held: dict[str, Lease] = {}
os.register_at_fork(after_in_child=_held.clear)


def leases_over(url: str) -> list[Lease]:
    """Those that this process holds on folders above the object."""
    return [lease for lease in list(_held.values()) if url.startswith(f"{lease.folder}/")]


def is_held_by_this_thread(url: str) -> bool:
    return url in _held and _held[url].thread == threading.get_ident()


@contextlib.contextmanager
def leased(url: str, refusal: str | None) -> Iterator[None]:
    """Holds the folder that the object `url` is in. If another job does, it raises `refusal`, or for None waits."""
    lease, released = Lease(url), threading.Event()
    while not lease.acquire():
        if refusal:
            raise InputError(refusal)
    _held[url] = lease
    # Two threads, so that the upload of a long log cannot hold up a renewal.
    threads = [
        threading.Thread(target=job, args=[released], daemon=True) for job in (lease.keep, lease.send_appends_regularly)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        released.set()
        for thread in threads:
            thread.join()
        del _held[url]
        lease.release()
