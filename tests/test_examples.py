from pathlib import Path

import pytest

from tfpipe.east.decode import Decoding
from tfpipe.east.scaling import Sizing
from tfpipe.inference.model_file import find_model
from tfpipe.inference.network import Network

EXAMPLES = Path(__file__).parents[1] / "data/examples"


def test_the_examples_have_sound_labels_and_the_bundled_model_finds_their_words(cli):
    audit = cli("audit", EXAMPLES, "--json").json
    assert (audit["images"], audit["ignored"], audit["problems"]) == (12, 0, [])
    scores = cli("evaluate", EXAMPLES, "--json").json
    assert scores["images"] == 2
    assert scores["hmean"] > 0.8


@pytest.mark.parametrize("precision", ["float", "int8"])
def test_the_bundled_model_has_the_sizes_and_thresholds_that_the_manual_gives(precision):
    description = Network(find_model(None, precision)).description
    assert (description.sizing, description.decoding) == (Sizing(), Decoding())
