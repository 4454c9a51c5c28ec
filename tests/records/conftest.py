import struct

import google_crc32c
import pytest

from tfpipe.records import write


@pytest.fixture(scope="session")
def framed():
    """Payloads to the bytes of a TFRecord file, by a second implementation."""

    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    def frame(*payloads):
        lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
        return b"".join(n + checksum(n) + data + checksum(data) for n, data in zip(lengths, payloads, strict=True))

    return frame


@pytest.fixture
def thirty(tmp_path):
    """Three shards of ten records, all of one size."""
    write(({"id": number, "text": f"record {number:02}"} for number in range(30)), tmp_path / "thirty", shards=3)
    return tmp_path / "thirty"
