"""From labelled photos to an export, with every data set, model folder and export in a bucket."""

import importlib.util
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfpipe._common import bucket_client, bucket_lease
from tfpipe._common.files import as_path
from tfpipe.estimator import latest_export, lock_model_dir
from tfpipe.estimator.checkpoints import list_checkpoints
from tfpipe.inference.model_file import DEFAULT_MODEL, MODELS_FOLDER, find_model
from tfpipe.tasks.generate import DataRequest, generate


@pytest.fixture(autouse=True)
def no_local_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("s3:"))


def test_a_run_in_a_bucket_resumes_refuses_a_second_trainer_and_survives_faults(bucket, network, cli, monkeypatch):
    network.fault_every = 20
    assert (
        f"{bucket}/data/train:" in cli("gen-data", "--dataset=numpy", "--count=200", "--out", f"{bucket}/data").stdout
    )
    train, run = ("train", f"{bucket}/data", "--model-dir", f"{bucket}/run", "--json"), as_path(f"{bucket}/run")
    assert cli(*train, "--max-steps", 2).json["model_dir"] == f"{bucket}/run"
    network.fault_every = None
    # As a kill leaves it, in the middle of an export.
    for name in (".lock", "export/best/.9999999999.partial", "export/best/9999999999/evaluation.json"):
        (run / name).write_bytes(b"")
    assert latest_export(f"{bucket}/run", "best").name != "9999999999"
    with monkeypatch.context() as patched:
        patched.setattr(bucket_lease, "EXPIRY_SECONDS", 0.5)
        resumed = cli(*train, "--max-steps", 4).json
    assert (resumed["resumed_from"], resumed["steps"]) == (2, 4)
    assert (as_path(resumed["export"]) / "saved_model.pb").is_file()
    assert list_checkpoints(run)[-1].name == "step-00000004.safetensors"
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines if line["kind"] == "eval"] == [2, 4]
    names = {name.split("/")[0] for name in bucket_client.objects_below(str(run)) if "9999999999" not in name}
    assert {"tensorboard", "curves.png", "recipe.toml", "memory.jsonl"} <= names
    assert not [name for name in bucket_client.objects_below(str(run)) if "9999999999" in name or name == ".lock"]
    monkeypatch.setattr(bucket_lease, "RENEWAL_SECONDS", 0.1)
    with lock_model_dir(run), ThreadPoolExecutor(1) as other:
        assert "another job is training here" in other.submit(cli, *train, "--max-steps", 6).result().stderr


def test_a_model_is_exported_to_a_bucket_and_used_from_there(bucket, cli):
    exported = cli("export", "--format", "onnx", "--out", f"{bucket}/model.onnx")
    assert exported.stdout.startswith(f"{bucket}/model.onnx: ")
    assert str(find_model(bucket)) == f"{bucket}/model.onnx"
    photo = min((MODELS_FOLDER.parent / "data/examples/test").glob("*.jpg"))
    remote, local = (
        cli("detect", photo, "--model", model, "--precision=float", "--scale=0.5", "--out=found", "--json").json[
            "results"
        ]
        for model in (bucket, DEFAULT_MODEL)
    )
    assert remote == local
    assert "no such model" in cli("detect", photo, "--model", f"{bucket}/none").stderr


@pytest.mark.skipif(not importlib.util.find_spec("apache_beam"), reason="tfpipe[beam] is not installed")
def test_beam_writes_the_same_files_to_a_bucket(bucket, tmp_path):
    request = DataRequest(dataset="numpy", count=6, files=2, split={"train": 1})
    generate(request, "local")
    generate(request, bucket, beam=["--runner=FnApiRunner"])
    files = {name: as_path(f"{bucket}/{name}").read_bytes() for name in bucket_client.objects_below(bucket)}
    assert files == {f"train/{file.name}": file.read_bytes() for file in (tmp_path / "local/train").iterdir()}
