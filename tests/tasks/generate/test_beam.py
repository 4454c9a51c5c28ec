import importlib.util
import ipaddress
import sys

import psutil
import pytest

from tfpipe.tasks.generate import DataRequest, generate

needs_beam = pytest.mark.skipif(not importlib.util.find_spec("apache_beam"), reason="tfpipe[beam] is not installed")


@needs_beam
def test_two_beam_processes_write_the_same_files_as_the_local_path(tmp_path, cli, photos, contents):
    request = ("gen-data", photos, "--split", "train=0.8,val=0.2", "--crops", 2, "--num-tfrecord-files", 4)
    two_processes = ("--runner", "DirectRunner", "--direct_num_workers", 2, "--direct_running_mode=multi_processing")
    assert cli(*request, "--out", tmp_path / "local").exit_code == 0
    assert cli(*request, "--out", tmp_path / "beam", *two_processes).exit_code == 0
    assert contents(tmp_path / "beam") == contents(tmp_path / "local")


@needs_beam
def test_the_local_runner_listens_on_loopback_alone(tmp_path, monkeypatch):
    from tfpipe.tasks.generate import beam

    def listening():
        return {c.laddr for c in psutil.Process().net_connections("tcp") if c.status == psutil.CONN_LISTEN}

    before, during, write_job = listening(), set(), beam.write_job
    monkeypatch.setattr(beam, "write_job", lambda *job: during.update(listening() - before) or write_job(*job))
    options = ["--runner=DirectRunner", "--direct_running_mode=multi_threading"]
    generate(DataRequest(dataset="numpy", count=3), tmp_path, beam=options)
    assert during
    assert all(ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback for address in during)


@needs_beam
def test_a_retried_bundle_changes_nothing(tmp_path, contents):
    request = DataRequest(count=6, files=2, scene_size=128)
    generate(request, tmp_path / "local")
    # The runner then runs every bundle three times over.
    generate(request, tmp_path / "beam", beam=["--runner=FnApiRunner", "--direct_runner_bundle_repeat=2"])
    assert contents(tmp_path / "beam") == contents(tmp_path / "local")


@needs_beam
def test_a_mistake_found_on_a_worker_is_reported_as_it_is_locally(tmp_path, cli):
    (tmp_path / "walls").mkdir()
    (tmp_path / "walls/wall.jpg").write_text("not a photo")
    result = cli(
        "gen-data", "--runner=FnApiRunner", "--count=6", "--backgrounds", tmp_path / "walls", "--out", tmp_path / "out"
    )
    assert result.exit_code == 2
    assert "wall.jpg: is not a JPEG" in result.stderr
    assert not (tmp_path / "out").exists()


@needs_beam
@pytest.mark.parametrize("options", [["--runner=Nonesuch"], ["--runner=DirectRunner", "--direct_num_workers=two"]])
def test_options_that_beam_refuses_end_with_status_2(tmp_path, cli, options):
    assert cli("gen-data", "--count=3", "--out", tmp_path / "out", *options).exit_code == 2
    assert not any(tmp_path.iterdir())


def test_without_beam_the_message_says_how_to_install_it(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    monkeypatch.delitem(sys.modules, "tfpipe.tasks.generate.beam", raising=False)
    result = cli("gen-data", "--runner", "DirectRunner", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "pip install 'tfpipe[beam]'" in result.stderr
