from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "data/examples"


def test_the_examples_have_sound_labels_and_the_bundled_model_finds_their_words(cli):
    audit = cli("audit", EXAMPLES, "--json").json
    assert (audit["images"], audit["ignored"], audit["problems"]) == (12, 0, [])
    scores = cli("evaluate", EXAMPLES, "--json").json
    assert scores["images"] == 2
    assert scores["hmean"] > 0.8
