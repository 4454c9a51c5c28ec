import pytest

from tfpipe.memory.locate.stage_search import Search
from tfpipe.memory.trial import Caps

LINE = [(), (0,), (1,), (2,), (3,)]
# Two branches, zipped at 4 and then batched.
BRANCHES = [(), (0,), (), (2,), (1, 3), (4,)]


def search(inputs, planted, was_rebuilt):
    runs = []

    def includes(stage):
        return stage == planted or any(map(includes, inputs[stage]))

    def leaks(stage, seconds):
        runs.append(stage)
        return includes(stage)

    return Search(inputs, [False] * len(inputs), was_rebuilt, Caps(), 1).run(leaks), runs


@pytest.mark.parametrize("was_rebuilt", [False, True])
@pytest.mark.parametrize("inputs", [LINE, BRANCHES])
def test_a_leak_at_any_stage_is_found(inputs, was_rebuilt):
    assert [search(inputs, planted, was_rebuilt)[0] for planted in range(len(inputs))] == list(range(len(inputs)))


def test_five_stages_take_three_runs_at_most():
    assert max(len(search(LINE, planted, True)[1]) for planted in range(5)) == 3


def test_no_stage_is_blamed_for_a_leak_that_needs_rebuilding():
    assert search(LINE, None, True)[0] is None
