"""Shifts a model's scores so that a chosen box threshold becomes 0.5: python -m tools.calibrate MODEL THRESHOLD OUT

Training does this for its one validation set. The bundled model's threshold has to serve several.
"""

import argparse
import dataclasses
from pathlib import Path

from tfpipe.east.decode import Decoding, logit
from tfpipe.inference.onnx_graph import read_weights, write_model
from tfpipe.networks.east import build_east


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a float ONNX file")
    parser.add_argument("threshold", type=float, help="on that file's scores")
    parser.add_argument("out", type=Path)
    parser.add_argument("--blend", type=Path, help="average the weights with those that the training started from")
    parser.add_argument("--share", type=float, default=0.5, help="of the --blend model")
    arguments = parser.parse_args()
    description, weights = read_weights(arguments.model)
    if arguments.blend:
        earlier = read_weights(arguments.blend)[1]
        weights = {name: own + arguments.share * (earlier[name] - own) for name, own in weights.items()}
    model = build_east(description.backbone, description.geometry, weights)
    shift = description.score_shift - float(logit(arguments.threshold))
    write_model(model, dataclasses.replace(description, decoding=Decoding(), score_shift=shift), arguments.out)


if __name__ == "__main__":
    main()
