"""Each command as a user runs it, start-up included."""

from tools.benchmarks import image_inputs as images
from tools.benchmarks import record_inputs as records
from tools.benchmarks.harness import Command, Table

_IMAGES = {
    "1,000 photos": images.photos,
    "20 photos of 4000x3000": images.large_photos,
    "10 scans of 2,000 words": images.scans,
}
_FEW_IMAGES = {f"{images.FEW} photos": images.few_photos} | dict(list(_IMAGES.items())[1:])
_KINDS = (records.ROWS, records.TINY, records.HUGE, records.GZIP, records.MANY_SHARDS)
_SHARDS = {kind.title: kind.stored for kind in _KINDS} | {"1 KB rows without a manifest": records.foreign_rows}
_OUT = ("--out", "out")


def _over(inputs: dict, name: str, *options: object) -> list[Command]:
    return [Command(f"`{name}`, {title}", name, source, *options) for title, source in inputs.items()]


TABLES = [
    Table(
        "Start-up: the smallest input",
        [
            Command("`--help`", "--help"),
            Command("`inspect`", "inspect", records.FEW_ROWS.stored),
            Command("`verify`", "verify", records.FEW_ROWS.stored),
            Command("`repair`", "repair", records.FEW_ROWS.stored, *_OUT),
            Command("`audit`", "audit", images.one_photo),
            Command("`gen-data`", "gen-data", images.one_photo, *_OUT),
            Command("`show`", "show", images.one_photo, "--out", "out.png"),
            Command("`detect`", "detect", images.one_photo),
            Command("`evaluate`", "evaluate", images.one_photo),
        ],
    ),
    Table(
        "Commands that prepare data",
        [
            *_over(_IMAGES, "audit"),
            *_over(_IMAGES, "show", "--out", "out.png"),
            *_over(_IMAGES | {"10,000 photos": images.many_photos}, "gen-data", *_OUT),
            Command("`gen-data`, 4 crops of 1,000 photos", "gen-data", images.photos, "--crops", 4, *_OUT),
            Command("`gen-data`, 1,000 scenes", "gen-data", *_OUT),
            Command("`gen-data`, 300,000 rows", "gen-data", "--dataset", "numpy", "--count", 300_000, *_OUT),
        ],
    ),
    Table(
        "Commands on records",
        [*_over(_SHARDS, "inspect"), *_over(_SHARDS, "verify"), *_over(_SHARDS, "repair", *_OUT)],
    ),
    Table(
        "Commands that run a model",
        [
            *_over(_FEW_IMAGES, "detect"),
            Command("`detect --draw --crops`, the same scans", "detect", images.scans, "--draw", "--crops"),
            *_over(_FEW_IMAGES, "evaluate"),
            Command("`evaluate --results`, 1,000 photos", "evaluate", images.photos, "--results", images.results),
            *(
                Command(f"`export --format {name}`", "export", "--format", name, *_OUT)
                for name in ("onnx", "opencv", "savedmodel", "tflite")
            ),
            Command("`export --int8`", "export", "--format", "onnx", "--int8", images.few_photos, *_OUT),
        ],
    ),
    Table(
        "Commands that train",
        [
            Command("`train`, 40,000 rows", "train", records.numpy_task, "--model-dir", "out"),
            Command(
                "`train`, one step on 40 photos", "train", images.few_photos, "--model-dir", "out", "--max-steps", 1
            ),
            Command("`run --dataset numpy`", "run", "--dataset", "numpy"),
            Command("`run --mode test_iterator`", "run", "--mode", "test_iterator"),
        ],
    ),
]
