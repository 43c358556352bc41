"""A follower's state, moved on step by step, equals what is computed from all the labels."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feast.permissions.action import AuthzedAction
from hypothesis import given
from hypothesis import strategies as st

import oracle
from cases import TARGETS, applied, instant, keys_of, mergeable, strangers, table_of
from feast_encodings import Count, Expanding, Max, Mean, Std, Target
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.plan import label_file, piles
from feast_encodings.plan.rolling import Rolling
from feast_encodings.serving.stream_writer import StreamWriter
from repos import DAY, HOUR, START, assert_close, day


@contextmanager
def stepping(repo, view, at_once, in_pile):
    """Gives a function that takes some rows, and puts the state at a cutoff online."""
    with (
        repo.encodings._unpinned(view, AuthzedAction.DESCRIBE) as opened,
        patch.object(label_file, "LABELS_AT_ONCE", at_once),
        patch.object(piles, "LABELS_IN_PILE", in_pile),
    ):
        intake, table, writer = opened.recipe.intake, opened.publisher.table, None
        rolling = Rolling(view.encoding, intake.kinds, intake.database)

        def step(rows, cutoff):
            nonlocal writer
            rolling.add(intake.labels(rows))
            changed = rolling.advance(nanoseconds(cutoff))
            writer = writer or StreamWriter("risk", table, rolling.now, intake.kinds, -1)
            writer.publish(rolling.now, changed, 0)

        yield step


@pytest.mark.parametrize("target", TARGETS)
@given(strangers, st.sampled_from([(5, 2), (1_000, 3)]), st.data())
def test_every_formula_at_every_step_equals_the_oracle(target, others, sizes, data):
    """The source's rows come in three parts and out of order, so some are late."""
    source, definition = data.draw(mergeable(target))
    readers, known = source[:4] + others, []
    parts = source[::3], source[1::3], [], source[2::3], []
    with applied(source, definition) as (repo, view), stepping(repo, view, *sizes) as step:
        repo.materialize(instant(-100))
        for cutoff, part in zip((-20, 40, 45, 130, 400), parts, strict=True):
            step(table_of(part), instant(cutoff))
            known += part
            expected = oracle.encode(view.encoding, known, readers, cutoff, online=True)
            for count in (1, len(readers)):
                found = repo.online(keys_of(readers[:count]), view)
                for name, values in expected.items():
                    assert_close(found[name], values[:count], f"{name} at {cutoff}")


STATISTICS = {
    "n": Count(),
    "max": Max(),
    "std": Std(),
    "fast": Mean(half_life=HOUR / 2),
    "last": Mean(memory=0.5),
    "both": Std(memory=1, half_life=DAY),
}
KEYS = {"k": [0, 1, 2, 9], "j": [0, 5, 50, 99]}


def events(random, ids, days):
    """Three large categories of `k`, and many small ones of `j`."""
    size = len(ids)
    at = START + pd.to_timedelta(random.uniform(*days, size), "D").floor("us")
    keys = {"k": random.integers(0, 3, size), "j": random.integers(0, 60, size)}
    values = {"y": random.lognormal(0, 3, size), "w": random.uniform(0, 2, size)}
    return pd.DataFrame({"id": ids, "at": at, "event_timestamp": START, **keys, **values})


def followed(repo, source, **target):
    repo.write(source)
    options = {"target": Target("y", known_at="at", event_id="id", **target)}
    view = repo.apply(keys=list(KEYS), scheme=Expanding(HOUR), statistics=STATISTICS, **options)
    repo.materialize(START)
    return view


def check_each_day(repo, parts, **target):
    """`parts` has the rows that are read on each day."""
    view, found = followed(repo, parts[min(parts)], **target), {}
    with stepping(repo, view, at_once=700, in_pile=16) as step:
        for number, part in parts.items():
            step(pa.Table.from_pandas(part), day(number))
            found[number] = repo.online(KEYS, view)
    for number, online in found.items():
        repo.write(pd.concat([part for n, part in parts.items() if n <= number]))
        expected = repo.offline(KEYS | {"event_timestamp": day(number)}, view)
        for name in (feature.name for feature in view.features):
            assert_close(online[name], expected[name], f"{name} on day {number}")


@pytest.mark.parametrize("target", [{}, {"weight": "w"}])
def test_large_categories_through_corrections_withdrawals_and_late_labels(repo, target):
    """Each has far more labels than its memory holds, over several eras of its half-life."""
    random = np.random.default_rng(0)
    parts = {40: events(random, random.integers(0, 2_500, 3_000), (0, 40))}
    for number in range(41, 48):
        revised = events(random, random.integers(0, 2_500, 6), (number - 1, number))
        recent = parts[number - 1].nlargest(number % 2 * 150, "at")
        withdrawn = recent.assign(y=np.nan, at=recent["at"] + DAY)
        late = events(random, np.arange(3) + number * 1_000, (number - 3, number + 1))
        in_one_step = events(random, np.arange(900 * (number == 44)) + 10**6, (43.5, 43.51))
        parts[number] = pd.concat([revised, withdrawn, late, in_one_step], ignore_index=True)
    check_each_day(repo, parts, **target)


def test_a_category_that_has_lost_all_its_labels_remembers_late_ones(repo):
    random = np.random.default_rng(0)
    source = events(random, np.arange(300), (0, 10)).assign(k=0)
    parts = {10: source, 11: source[:1].assign(at=day(10)), 12: source.assign(y=np.nan, at=day(11))}
    parts |= {n: events(random, np.arange(3) + n * 1_000, (0, 2)).assign(k=0) for n in (13, 14)}
    check_each_day(repo, parts)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_correction_reads_few_labels_of_a_large_category_and_a_start_few_at_once(repo):
    random, sizes, labels = np.random.default_rng(0), [], piles.Piles.labels
    source = events(random, np.arange(20_000), (0, 40)).sort_values("at").assign(k=0, j=0)

    def counted(*arguments):
        for batch in labels(*arguments):
            sizes.append(len(batch))
            yield batch

    with (
        stepping(repo, followed(repo, source), at_once=4_000, in_pile=50) as step,
        patch.object(piles.Piles, "labels", counted),
    ):
        step(pa.Table.from_pandas(source), day(40))
        assert (sum(sizes), max(sizes) < 4_100) == (20_000, True)
        sizes.clear()
        step(pa.Table.from_pandas(source[:1].assign(y=1.0, at=day(40))), day(41))
        assert sum(sizes) < 300
        sizes.clear()  # now it knows that its memory does not reach so far back
        step(pa.Table.from_pandas(source[60:61].assign(y=1.0, at=day(41))), day(42))
        assert sizes == [50]
