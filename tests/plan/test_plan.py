import collections
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfpipe.errors import InputError
from tfpipe.plan import Extent, Order, Plan, RecordKey

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
KIB = 1024
options = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 9),
        "shuffle": st.booleans(),
        "seed": st.integers(0, 3),
        "sticky": st.booleans(),
        "window_mib": st.sampled_from([3 / KIB, 16 / KIB, 64]),
    }
)


def plan_of(records, **order):
    return Plan([Extent(records, KIB)], Order(**order))


def batches_of(plan, limit=None):
    """Each batch as (epoch, record) pairs."""
    return [
        [
            (epoch, record)
            for epoch, records in plan.take(0, chunk.first, chunk.rows_a_batch)
            for record in records.tolist()
        ]
        for chunk in itertools.islice(plan.chunks(1), limit)
    ]


def stream_of(plan, source=0):
    return np.concatenate([window.records for window in plan.windows(source, 0)])


@seeded
@given(st.integers(1, 60), st.integers(1, 5), st.sampled_from(["partial", "drop", "pad", "wrap"]), options)
def test_each_policy_keeps_its_promises(records, workers, policy, order):
    size = order["batch_size"]
    assume(policy != "drop" or records // workers >= size)
    plans = [plan_of(records, epochs=2, shard=(index, workers), last_batch=policy, **order) for index in range(workers)]
    by_worker = [batches_of(plan) for plan in plans]
    seen = collections.Counter(pair for batches in by_worker for batch in batches for pair in batch)
    everything = set(itertools.product(range(2), range(records)))

    assert [len(batches) for batches in by_worker] == [plan.batches for plan in plans]
    if policy != "partial":
        assert len({plan.batches for plan in plans}) == 1
    if policy in ("drop", "wrap"):
        assert {len(batch) for batches in by_worker for batch in batches} == {size}
    if policy != "wrap":
        assert set(seen.values()) == {1}
    if policy == "drop":
        assert len(everything - set(seen)) < 2 * workers * size
    else:
        assert set(seen) == everything


@seeded
@given(
    st.integers(1, 60),
    st.sampled_from([(0, 1), (0, 3), (2, 3)]),
    st.sampled_from(["partial", "drop", "pad", "wrap"]),
    st.sampled_from([3, None]),
    st.integers(0, 30),
    options,
)
def test_resume_at_any_batch_loses_and_repeats_nothing(records, shard, policy, epochs, start, order):
    assume(policy != "drop" or records // shard[1] >= order["batch_size"])
    assume(records >= shard[1] or not order["sticky"])
    order = {**order, "epochs": epochs, "shard": shard, "last_batch": policy}
    whole = batches_of(plan_of(records, **order), start + 10)
    assert batches_of(plan_of(records, start_batch=start, **order), 10) == whole[start:]


@seeded
@given(st.integers(1, 40), st.integers(1, 6), options)
def test_an_endless_stream_has_full_batches_and_each_record_once_an_epoch(records, workers, order):
    order = {**order, "sticky": False}
    steps = 3 * records // (workers * order["batch_size"]) + 2
    plans = [plan_of(records, epochs=None, shard=(index, workers), **order) for index in range(workers)]
    batches = [batch for plan in plans for batch in batches_of(plan, steps)]
    assert {len(batch) for batch in batches} == {order["batch_size"]}
    first_epochs = sorted(pair for batch in batches for pair in batch if pair[0] < 3)
    assert first_epochs == list(itertools.product(range(3), range(records)))


@pytest.mark.parametrize("sticky", [False, True])
def test_large_blocks_still_cover_every_record_once(sticky):
    order = {"batch_size": 64, "shuffle": True, "window_mib": 4, "sticky": sticky}
    streams = [stream_of(plan_of(50_003, shard=(index, 3), **order)) for index in range(3)]
    assert np.array_equal(np.sort(np.concatenate(streams)), np.arange(50_003))


def test_workers_get_new_records_each_epoch_unless_sticky():
    def epochs(sticky):
        plan = plan_of(100, batch_size=10, shuffle=True, epochs=2, shard=(1, 2), sticky=sticky)
        return stream_of(plan).reshape(2, 50).tolist()

    assert set(epochs(False)[0]) != set(epochs(False)[1])
    assert set(epochs(True)[0]) == set(epochs(True)[1])
    assert epochs(True)[0] != epochs(True)[1]


def test_a_window_is_few_reads_yet_a_batch_spans_the_data_set():
    window = next(plan_of(1_000_000, batch_size=256, shuffle=True).windows(0, 0)).records
    assert np.count_nonzero(np.diff(np.sort(window)) > 1) < 260
    assert np.bincount(window[:256] // 100_000, minlength=10).min() >= 10


def test_wrap_fills_from_the_start():
    assert stream_of(plan_of(5, batch_size=4, last_batch="wrap")).tolist() == [0, 1, 2, 3, 4, 0, 1, 2]


def test_the_order_of_a_seed_never_changes():
    """Saved positions depend on it."""
    assert stream_of(plan_of(8, batch_size=2, shuffle=True, seed=1)).tolist() == [3, 5, 6, 0, 7, 2, 4, 1]


def test_a_seed_does_not_replay_another_seeds_later_epoch():
    zero, one = (stream_of(plan_of(50, batch_size=5, shuffle=True, seed=seed, epochs=2)) for seed in (0, 1))
    assert not np.array_equal(zero[50:], one[:50])
    keys = [RecordKey(*parts) for parts in itertools.product((0, 1), repeat=4)]
    assert len({key.rng().random() for key in keys}) == len(keys)


def test_a_mix_follows_its_weights_and_resumes_far_ahead():
    def mix(start_batch):
        order = Order(100, shuffle=True, epochs=None, start_batch=start_batch)
        return Plan([Extent(70, KIB), Extent(30, KIB)], order, [3, 1])

    slots = mix(0).sources(next(mix(0).chunks(2000)))
    assert np.mean(slots == 0) == pytest.approx(0.75, abs=0.005)
    resumed = mix(1310)
    assert np.array_equal(resumed.sources(next(resumed.chunks(2))), slots[131_000:131_200])
    assert [resumed.position(source, 1310) for source in (0, 1)] == np.bincount(slots[:131_000]).tolist()


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.0}, "batch_size is 2.0"),
        ({"epochs": 0}, "epochs is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"shard": (2, 2)}, "shard is"),
        ({"last_batch": "keep"}, "partial, drop, pad, wrap"),
        ({"window_mib": 0}, "window_mib is 0"),
        ({"batch_size": 4, "last_batch": "drop"}, "leaves no batch"),
        ({"shard": (0, 4), "sticky": True, "epochs": None}, "cannot share 3 records"),
    ],
)
def test_unusable_settings_are_named(order, message):
    with pytest.raises(InputError, match=message):
        plan_of(3, **{"batch_size": 1, **order})
