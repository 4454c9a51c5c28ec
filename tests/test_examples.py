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


def test_the_small_model_fits_in_ten_megabytes_and_finds_the_examples_words(cli):
    assert sum(file.stat().st_size for file in find_model("east-small").parent.iterdir()) < 10e6
    assert cli("evaluate", EXAMPLES, "--model", "east-small", "--json").json["hmean"] > 0.8


@pytest.mark.parametrize("model", [None, "east-small"])
@pytest.mark.parametrize("precision", ["float", "int8"])
def test_the_bundled_models_have_the_sizes_and_thresholds_that_the_manual_gives(model, precision):
    description = Network(find_model(model, precision)).description
    assert (description.sizing, description.decoding) == (Sizing(), Decoding())
