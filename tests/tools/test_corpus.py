import itertools

import tfpipe
from tfpipe.inference.model_file import find_model
from tools.corpus.__main__ import save
from tools.corpus.patterns import patterns


def test_mined_patterns_read_back_as_images_without_text_in_which_the_model_sees_some(tmp_path):
    save(itertools.islice(patterns(find_model("east-small")), 4), tmp_path / "patterns")
    samples = tfpipe.read_labels(tmp_path / "patterns")
    detector = tfpipe.Detector("east-small", scales=1, box_threshold=0.2)
    assert [len(sample.quads) for sample in samples] == [0] * 4
    assert all(len(detector(sample.image).quads) for sample in samples)
