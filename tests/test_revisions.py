"""Labels that are corrected, and rows that were recorded late."""

from datetime import timedelta
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.types import Int64

from feast_encodings import (
    HORIZONS,
    Count,
    DataError,
    DefinitionError,
    Expanding,
    KFold,
    Max,
    Mean,
    Median,
    Min,
    Quantile,
    RequestError,
    Std,
    Target,
    WoE,
)
from feast_encodings.kernel.visibility import NEVER, Timeline
from feast_encodings.plan.large_fit import _Steps
from feast_encodings.sklearn import TargetEncoder
from feast_encodings.versions.tables import Tables
from repos import DAY, HOUR, Repo, assert_close, assert_same_online, day, either_memory

REVISED = Target("y", known_at="at", event_id="payment")
PLAIN = {"m": Mean(0), "n": Count()}
FOLDER = FileSource(path="events", timestamp_field="event_timestamp")


def payments(*rows):
    """Each is a payment of day 0: its id, key, label, and the day on which that was known."""
    frame = pd.DataFrame(rows, columns=["payment", "k", "y", "at"]).astype({"y": "Int64"})
    return frame.assign(at=frame["at"].map(day), event_timestamp=day(0))


def on_days(*days, k="a"):
    return pd.DataFrame({"k": k, "event_timestamp": list(map(day, days))})


@either_memory
def test_a_row_gets_what_was_believed_at_its_time_and_a_pin_keeps_that(repo, memory):
    story = [(1, "a", 0, 1), (1, "a", 0, 1), (1, "a", 1, 30), (1, "b", 1, 40), (1, "b", None, 50)]
    repo.write(payments(*story[:2]))
    with memory():
        view = repo.apply(target=REVISED, statistics=PLAIN)
        repo.materialize(day(35))
        repo.store.apply([pin := view.pin("v1")])
        repo.write(payments(*story))
        repo.materialize(day(45))
        found = repo.offline(on_days(1, 2, 30, 31, 41, 51), view)
        assert_close(found.k_n, [0, 1, 1, 1, 0, 0])
        assert_close(found.k_m, [None, 0, 0, 1, 1, None])
        assert_close(repo.offline(on_days(31), pin).k_m, [0])
    assert repo.online({"k": ["a", "b"]}, view)["k_n"] == [0, 1]
    rows = repo.encodings.live("risk").rows
    assert (rows.used, rows.skipped) == (1, {"after the cutoff": 1, "replaced or withdrawn": 3})


def test_a_huge_label_that_is_corrected_leaves_nothing_behind(repo):
    rows = payments((1, "a", 0, 1), (2, "a", 0, 2), (2, "a", 0, 5)).assign(y=[0.1, 1e18, 0.2])
    repo.write(rows[:2], "events/0")
    view = repo.apply(source=FOLDER, target=REVISED, statistics={"m": Mean(0), "s": Std()})
    repo.write(payments((3, "b", 0, 1)), "events/1")
    repo.materialize(day(4))
    repo.write(rows[2:], "events/2")
    repo.materialize(day(9))
    for found in (repo.online({"k": ["a"]}, view), repo.offline(on_days(7), view)):
        assert_close([found["k_m"][0], found["k_s"][0]], [0.15, 0.1 / 2**0.5])


def test_quantiles_of_many_revised_labels(repo):
    random, n = np.random.default_rng(0), 3_000
    rows = payments(
        *zip(
            random.integers(0, 900, n),
            random.choice(["a", "b"], n),
            [0] * n,
            np.arange(n) / 50,
            strict=True,
        )
    )
    repo.write(
        rows := rows.assign(y=np.where(random.random(n) < 0.1, np.nan, random.normal(size=n)))
    )
    view = repo.apply(
        target=REVISED, statistics={"q": Quantile(0.9), "week": Median(window=7 * DAY)}
    )
    found = repo.offline(on_days(*range(1, 60)), view)
    for number, q, week in zip(range(1, 60), found.k_q, found.k_week, strict=True):
        own = (
            rows[rows["at"] < day(number)].drop_duplicates("payment", keep="last").query("k == 'a'")
        )
        assert_close([q, week], [own.y.quantile(0.9), own.y[own["at"] >= day(number - 7)].median()])


def test_a_fitted_row_sees_no_revision_of_its_event_whatever_its_row_id(repo):
    rows = repo.write(payments((1, "a", 0, 1), (1, "a", 1, 5), (2, "a", 0, 1), (1, "a", 0, 9)))
    view = repo.apply(target=REVISED, scheme=KFold("id", folds=999), statistics=PLAIN)
    repo.materialize(day(3))
    repo.materialize(day(7))
    found = repo.offline(rows, view)
    assert (found.k_n.tolist(), found.k_m.tolist()) == ([1] * 4, [0, 0, 1, 0])
    encoder = TargetEncoder(
        ["k"],
        target=REVISED,
        statistics=PLAIN,
        scheme=KFold("id", folds=999),
        timestamp_field="event_timestamp",
    )
    assert encoder.fit_transform(rows[:3], rows.y[:3])[:, 0].tolist() == [0, 0, 1]


def day_of(number, revisions=()):
    random, n = np.random.default_rng(number), 50
    rows = [(number * n + i, f"c{i % 7}", random.integers(0, 2), number + i / n) for i in range(n)]
    return payments(*rows, *revisions)


CHANGES = {
    "a new label": [(3, "c3", 1, 6.5), (4, "c4", 0, 6.5)],
    "another key": [(3, "new", 1, 6.5)],
    "a withdrawal": [(n, "c6", None, 6.5) for n in range(300) if n % 50 % 7 == 6],
    "a repeat": [(*day_of(1).iloc[0][:3], 1)],
    "a backdated revision": [(3, "c3", 1, 2.5), (260, "c0", 1, 0.5)],
    "one after the cutoff": [(3, "c1", 1, 7.5)],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_refresh_equals_a_full_build(tmp_path, change):
    repo, fresh = Repo(tmp_path / "refreshed"), Repo(tmp_path / "fresh")
    statistics = HORIZONS | {"woe": WoE(half_life=HOUR), "max": Max(), "n": Count(window=3 * DAY)}
    for number in range(6):
        repo.write(day_of(number), f"events/{number}")
    view = repo.apply(source=FOLDER, target=REVISED, statistics=statistics)
    repo.materialize(day(6))
    repo.write(payments((300, "c0", 1, 6), *CHANGES[change]), "events/6")
    fresh.write(pd.read_parquet(repo.path / "events").reset_index(drop=True))
    fresh.apply(target=REVISED, statistics=statistics)
    keys = {"k": ["new", *(f"c{n}" for n in range(7))]}
    for end in (7, 8):
        for each in (repo, fresh):
            each.materialize(day(end))
        assert_same_online(repo, fresh, view, keys)
        refreshed, full = repo.encodings.live("risk"), fresh.encodings.live("risk")
        assert (refreshed.rows, refreshed.values[0].rows) == (full.rows, full.values[0].rows)


def test_a_revision_of_an_old_label_reads_only_the_file_that_has_it(repo):
    for number in range(6):
        repo.write(day_of(number), f"events/{number}")
    statistics = {"m": Mean(), "woe": WoE(half_life=DAY), "n": Count()}
    repo.apply(source=FOLDER, target=REVISED, statistics=statistics)
    before = repo.encodings.build("risk", day(6))
    repo.write(day_of(6, CHANGES["a new label"]), "events/6")
    with patch.object(Tables, "content", autospec=True, side_effect=Tables.content) as read:
        assert repo.encodings.build("risk", day(7)).rows.used == 350
    old = {call.args[1] for call in read.call_args_list} & set(repo.label_tables(before))
    assert [table.ids for table in old] == [(0, 49)]


@pytest.mark.parametrize("ids", [int, str])
@pytest.mark.parametrize("change", ["a new label", "another key", "a backdated revision"])
def test_a_revision_computes_only_its_own_categories_again(repo, ids, change):
    """Whatever the statistic, where a label cannot just be subtracted."""

    def write(number, rows):
        repo.write(rows.assign(payment=rows.payment.map(ids)), f"events/{number}")

    for number in range(6):
        others = [(1_000 + number * 500 + n, f"other{n}", n % 2, number) for n in range(500)]
        write(number, day_of(number, others))
    statistics = HORIZONS | {"s": Std(half_life=DAY), "min": Min(), "max": Max()}
    repo.apply(source=FOLDER, target=REVISED, statistics=statistics)
    repo.encodings.build("risk", day(6))
    write(6, payments(*CHANGES[change]))
    with patch.object(_Steps, "cells", autospec=True, side_effect=_Steps.cells) as grouped:
        assert repo.encodings.build("risk", day(7)).rows.used == 3_300
    assert 0 < max(len(call.args[1]) for call in grouped.call_args_list) < 100


HOT = {
    "binary": (REVISED, lambda random, n: random.integers(0, 2, n) * 1.0),
    "fractional": (REVISED, lambda random, n: random.normal(1e3, 1, n)),
    "weighted": (REVISED.with_(weight="w"), lambda random, n: random.normal(size=n)),
}


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("kind", HOT)
def test_a_revision_in_a_large_category_needs_few_of_its_labels(tmp_path, kind, repeats):
    """Its latest, for a memory. One label is turned, one moved, one withdrawn, and one is late."""
    repo, fresh, random = Repo(tmp_path / "a"), Repo(tmp_path / "b"), np.random.default_rng(0)
    (target, draw), n = HOT[kind], 6_000
    rows = payments(*((i, "ab"[i % 2], 0, i / 100) for i in range(n)))
    rows = rows.assign(y=draw(random, n), w=random.random(n) * 2)
    for number, start in enumerate(range(0, n, 1_000)):
        repo.write(
            pd.concat([rows[start : start + 1_000]] * repeats, ignore_index=True),
            f"events/{number}",
        )
    statistics = {"last": Mean(1, memory=0.5), "s": Std(), "m": Mean(half_life=30 * DAY)}
    statistics |= {} if kind == "binary" else {"min": Min(), "max": Max()}
    view = repo.apply(source=FOLDER, target=target, statistics=statistics)
    repo.materialize(day(60))
    changed = rows.iloc[[10, 5_995, 5_990, 5_980]].reset_index(drop=True)
    changed = changed.assign(at=[day(60.5)] * 3 + [day(59.5)], payment=[10, 5_995, 5_990, n])
    repo.write(changed.assign(y=[1 - changed.y[0], 1, None, 0], k="a"), "events/6")
    with (
        patch.object(_Steps, "cells", autospec=True, side_effect=_Steps.cells) as grouped,
        patch("feast_encodings.lifecycle.reuse.LABELS_IN_BATCH", 1_000),
    ):
        repo.materialize(day(61))
    assert max(len(call.args[1]) for call in grouped.call_args_list) < n / 10
    fresh.write(pd.read_parquet(repo.path / "events").reset_index(drop=True))
    fresh.apply(target=target, statistics=statistics)
    fresh.materialize(day(61))
    assert_same_online(repo, fresh, view, {"k": ["a", "b", "unseen"]})


@pytest.mark.parametrize("label", [1e18, 5.0, -5.0])
def test_a_large_category_loses_an_outlier_without_a_trace(repo, label):
    rows = payments(*((n, "a", 0, 1) for n in range(500))).assign(y=0.1)
    repo.write(rows[1:], "events/0")
    repo.write(rows[:1].assign(y=label), "events/1")
    view = repo.apply(
        source=FOLDER,
        target=REVISED,
        statistics={"s": Std(), "min": Min(), "max": Max(), "m": Mean()},
    )
    repo.materialize(day(2))
    repo.write(rows[:1].assign(y=np.nan, at=day(2)), "events/2")
    repo.materialize(day(3))
    found = repo.online({"k": ["a"]}, view)
    assert_close([found[f"k_{name}"][0] for name in ("s", "min", "max", "m")], [0, 0.1, 0.1, 0.1])


def test_the_audit_catches_an_engine_that_keeps_replaced_labels(repo):
    rows = pd.concat(map(day_of, range(6)), ignore_index=True)
    rows = rows.assign(event_timestamp=rows["at"])
    repo.write(pd.concat([rows, rows[:100].assign(y=1, at=rows["at"] + DAY)], ignore_index=True))
    view = repo.apply(target=REVISED, statistics=HORIZONS)
    assert repo.encodings.audit(view).ok
    with patch.object(Timeline, "end", return_value=str(NEVER)):
        assert [check.name for check in repo.encodings.audit(view).findings] == ["label flips"]


@either_memory
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ((1, "a", 1, 1), "event 1 has two revisions at 2020-01-02 .* in 'y': . and ."),
        ((1, "b", 0, 1), "differ in 'k'"),
        ((1, "a", None, 1), "differ in 'y'"),
        ((None, "a", 1, 1), "event_id needs a value"),
    ],
)
def test_bad_revisions(repo, memory, other, message):
    repo.write(payments((1, "a", 0, 1), *((n, "a", 0, 1) for n in range(2, 20)), other))
    view = repo.apply(target=REVISED)
    for call in (repo.materialize, lambda: repo.offline(on_days(3), view)):
        with memory(), pytest.raises(DataError, match=message):
            call()


def test_maturing_labels_cannot_be_revised():
    with pytest.raises(DefinitionError, match="matures_after"):
        REVISED.with_(matures_after=DAY)


RECORDED = FileSource(
    path="events.parquet", timestamp_field="event_timestamp", created_timestamp_column="at"
)
AT_ONCE = Target("y", delay=timedelta(0), event_id="payment")


def test_a_row_that_was_created_late_stops_everything_until_the_view_says_what_it_is(repo):
    repo.write(payments((1, "a", 0, 1), (2, "a", 1, 30)))
    options = {"source": RECORDED, "statistics": PLAIN}
    view = repo.apply(**options)
    for call in (repo.materialize, lambda: repo.offline(on_days(2), view)):
        with pytest.raises(DataError, match="1 rows were created after.*'hide'.*'backfill'"):
            call()
    for created, counts in (("hide", [1, 2]), ("backfill", [2, 2])):
        view = repo.apply(**options, created=created)
        assert repo.offline(on_days(2, 31), view).k_n.tolist() == counts
        repo.materialize(day(2))
        assert repo.online({"k": ["a"]}, view)["k_n"] == counts[:1]
    patient = repo.apply(**options, scheme=Expanding(DAY, lag=29 * DAY))
    assert repo.offline(on_days(29, 30), patient).k_n.tolist() == [0, 2]
    with pytest.raises(DefinitionError, match="needs a source with a created_timestamp_column"):
        repo.view(created="hide")


def test_a_correction_that_is_dated_by_its_creation(repo):
    repo.write(payments((1, "a", 0, 0), (1, "a", 1, 30)))
    view = repo.apply(source=RECORDED, target=AT_ONCE, statistics=PLAIN, created="hide")
    found = repo.offline(on_days(2, 31), view)
    assert (found.k_n.tolist(), found.k_m.tolist()) == ([1, 1], [0, 1])


@pytest.mark.parametrize("created", [None, "backfill"])
def test_feasts_filter_by_created_timestamp(repo, created):
    repo.write(payments((1, "a", 0, 0), (2, "a", 1, 30)))
    shop = Entity(name="k", value_type=ValueType.STRING)
    last = FeatureView(
        name="last", entities=[shop], source=RECORDED, schema=[Field(name="y", dtype=Int64)]
    )
    repo.store.apply(
        [shop, last, view := repo.view(source=RECORDED, statistics=PLAIN, created=created)]
    )
    found = repo.offline(on_days(2, 31), ["risk:k_n", "last:y"], filter_by_created_timestamp=True)
    assert (found.k_n.tolist(), found.y.tolist()) == ([1, 2], [0, 1])
    if created:
        repo.materialize()
        repo.store.apply([pin := view.pin("v1")])
        with pytest.raises(RequestError, match="built as a backfill"):
            repo.offline(on_days(2), pin, filter_by_created_timestamp=True)
