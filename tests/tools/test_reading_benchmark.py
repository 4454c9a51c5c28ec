import numpy as np

from tfpipe.sources.sample import Sample
from tools.benchmarks.reading import bag_of_words


def test_a_bag_matches_each_word_once_and_sets_aside_what_lies_on_illegible_text():
    quads = np.float32([(0, 0), (9, 0), (9, 9), (0, 9)]) + np.float32([0, 20, 40])[:, None, None]
    sample = Sample("a.png", b"", quads, np.array([False, False, True]), ("Exit", "here", "###"))
    results = [(quads, ["Exit Exit", "HERE!", "noise"])]
    assert bag_of_words([sample], results, exact=True) == "F 0.400, precision 0.333, recall 0.500"
    assert bag_of_words([sample], results, exact=False) == "F 0.800, precision 0.667, recall 1.000"
