"""Trains several detectors at once on one GPU. README.md beside this file has the command and the corpus.

`tfpipe train` reads stored scenes in threads, which cannot keep a large GPU busy or give it new scenes all the time.
"""

import argparse
import functools
import os
from pathlib import Path

from tfpipe._common.machine import usable_cores
from tools.gpu_training.crops import Batches, load_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folders that README.md lists")
    parser.add_argument(
        "out", type=Path, help="gets an uncalibrated ONNX file of each network for each tenth of the run"
    )
    parser.add_argument("networks", nargs="+", metavar="BACKBONE:INIT:LEARNING_RATE")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    backbones, inits, rates = zip(*(network.split(":") for network in arguments.networks), strict=True)
    arguments.out.mkdir(parents=True)
    workers = max(usable_cores() - 2, 1)
    batches = Batches(
        functools.partial(load_corpus, arguments.corpus, workers), arguments.batch_size, workers, arguments.seed
    )

    os.environ["KERAS_BACKEND"] = "jax"
    from tfpipe.frameworks import keras
    from tfpipe.inference.model_file import ModelDescription
    from tfpipe.inference.onnx_graph import write_model
    from tfpipe.networks.east import build_east
    from tfpipe.tasks.east.initial_weights import initial_weights
    from tools.gpu_training.loop import Trainer

    starts = [initial_weights(init, backbone, "RBOX") for backbone, init in zip(backbones, inits, strict=True)]
    trainer = Trainer(backbones, batches.slots[0])
    # Written afterwards, since the run goes by the clock and each file is compared with its network.
    snapshots = list(trainer.train(starts, list(map(float, rates)), batches, 60 * arguments.minutes))
    keras.config.set_dtype_policy("float32")
    for tenth, snapshot in reversed(list(enumerate(snapshots, 1))):
        for backbone, weights in zip(backbones, snapshot, strict=True):
            model = build_east(backbone, "RBOX", weights)
            write_model(model, ModelDescription(backbone), arguments.out / f"{backbone}.{tenth}.onnx")


if __name__ == "__main__":
    main()
