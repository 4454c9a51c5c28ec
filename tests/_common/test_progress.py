import logging
import time

from tfpipe._common import progress


def test_silent_work_says_what_it_is_doing_and_stops_when_done(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE_SECS", 0.01)
    with caplog.at_level(logging.INFO, "tfpipe"):
        with progress.doing("training"), progress.doing("exporting"):
            deadline = time.monotonic() + 10
            while not any("still exporting" in line for line in caplog.messages):
                assert time.monotonic() < deadline
                time.sleep(0.01)
        time.sleep(0.05)
        caplog.clear()
        time.sleep(0.05)
    assert not caplog.messages
