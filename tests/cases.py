"""Hypothesis strategies for small sources and definitions, dense in ties and boundaries."""

import tempfile
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st

import oracle
from feast_encodings import (
    HORIZONS,
    Count,
    Expanding,
    Frequency,
    Key,
    KFold,
    LeaveOneOut,
    Max,
    Mean,
    Median,
    Min,
    Ordered,
    Quantile,
    Sigmoid,
    Std,
    Target,
    WoE,
)
from repos import START, Repo

TIMES = st.integers(-12, 24).map(lambda n: 5 * n)
SCHEMA = {
    "id": pa.int64(),
    "uid": pa.string(),
    "a": pa.string(),
    "b": pa.int64(),
    "customer": pa.string(),
    "split": pa.int64(),
    "amount": pa.float64(),
    "flag": pa.int64(),
    "grade": pa.string(),
    "weight": pa.float64(),
    "trials": pa.int64(),
}
GRADES = ["low", "mid", "high"]


def span(*options):
    return st.sampled_from([None if n is None else timedelta(minutes=n) for n in options])


def instant(minutes):
    return None if minutes is None else START + timedelta(minutes=minutes)


def mostly(values):
    return st.integers(0, 5).flatmap(lambda n: values if n < 5 else st.none())


@st.composite
def sources(draw):
    row = st.fixed_dictionaries(
        {
            "a": st.sampled_from(["x", "x", "y", "z", "", None]),
            "b": st.sampled_from([1, 1, 2, None]),
            "customer": st.sampled_from(["ann", "bo", "cy", None]),
            "split": st.integers(0, 2),
            "at": TIMES,
            "known": mostly(TIMES),
            "amount": mostly(st.integers(-500, 500).map(lambda n: n / 7)),
            "flag": mostly(st.integers(0, 1)),
            "grade": mostly(st.sampled_from(GRADES)),
            "weight": st.sampled_from([1, 0.3, 2.5, 0]),
            "trials": st.integers(1, 4),
        }
    )
    rows = draw(st.lists(row, min_size=draw(st.sampled_from([16, 16, 8, 0])), max_size=22))
    if rows:
        rows[0]["grade"] = "high"  # a `positive` that never occurs is taken for a typo
    return [{**row, "id": n, "uid": f"u{n}"} for n, row in enumerate(rows)]


strangers = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.sampled_from([0, 1, 999, None]),
            "uid": st.sampled_from(["u0", "u1", "new", None]),
            "a": st.sampled_from(["x", "y", "unseen", None]),
            "b": st.sampled_from([1, 2, 3, None]),
            "at": st.integers(-70, 200),
        }
    ),
    min_size=2,
    max_size=6,
)

TARGETS = {
    "binary": {"column": "flag"},
    "regression": {"column": "amount"},
    "classes": {"column": "grade", "classes": GRADES},
    "weighted": {"column": "amount", "weight": "weight"},
    "none": {"column": None},
    "trials": {"column": "flag", "trials": "trials"},
    "matured": {"column": "grade", "positive": "high", "matures_after": timedelta(minutes=30)},
}
_DATES = st.one_of(
    st.fixed_dictionaries({"known_at": st.just("known"), "delay": span(None, 10)}),
    st.fixed_dictionaries({"delay": span(0, 5, 13)}),
)
_ROW = {"row_id": st.sampled_from(["id", "uid"]), "seed": st.integers(0, 9)}
SCHEMES = {
    "Expanding": st.builds(Expanding, every=span(5, None, 15, 60), lag=span(0, 0, 5, 7)),
    "KFold": st.one_of(
        st.builds(KFold, folds=st.sampled_from([2, 5, 13]), **_ROW),
        st.builds(KFold, group=st.just("customer"), folds=st.sampled_from([5, 13]), **_ROW),
        st.builds(KFold, fold_column=st.just("split"), **_ROW),
    ),
    "LeaveOneOut": st.builds(LeaveOneOut, **_ROW),
    "Ordered": st.one_of(
        st.builds(Ordered, permutations=st.integers(1, 3), **_ROW),
        st.builds(Ordered, order_by=st.just("split"), **_ROW),
    ),
}
KEYS = [
    ["a"],
    [("a", "b")],
    [Key("a", parent="b")],
    [Key(("a", "b"), parent=Key("a", parent="b"))],
    [Key(("a", "b"), bins={"b": [2]}, parent=Key("b", bins=[0.5, 1.5, 3]))],
]


@st.composite
def definitions(draw, scheme, target=None):
    """One view with every statistic that fits the target."""
    target = target or draw(st.sampled_from(list(TARGETS)))
    timed = scheme == "Expanding"
    window = {"window": draw(span(None, None, 15, 22))} if timed else {}
    decay = window | ({"half_life": draw(span(None, 20, 7))} if timed else {})
    if timed and not window["window"]:
        decay["memory"] = draw(st.sampled_from([None, 2, 0.7, 20]))
    least = {"min_count": draw(st.sampled_from([0, 0, 3]))}
    mean = (
        least
        | decay
        | {
            "prior": draw(st.sampled_from([None, None, 0.25])),
            "unseen_offset": draw(st.sampled_from([0, 0.5])),
        }
    )
    statistics = {
        "m": Mean(),
        "m2": Mean(draw(st.sampled_from([0, 1.5])), **mean),
        "sigmoid": Mean(Sigmoid(3, 2), **mean),
        "n": Count(**decay),
        "share": Frequency(**decay),
    }
    if timed:
        statistics |= HORIZONS
    if target != "trials":
        for rule in ("auto", "variance_ratio", "james_stein"):
            statistics[rule] = Mean(rule, **mean)
        statistics["std"] = Std(**least, **decay)
        statistics |= {"min": Min(**least, **window), "max": Max(**window)}
    if target not in ("trials", "weighted"):
        statistics |= {"q": Quantile(0.3, 2, **least, **window), "median": Median(**window)}
    if target not in ("regression", "weighted"):
        statistics["woe"] = WoE(0.5, **least, **decay)
    if target == "none":
        statistics = {name: s for name, s in statistics.items() if not s.reads_labels}
    # Quantiles make the engine skip its grouping step, so they are sometimes left out.
    if draw(st.booleans()):
        statistics = {name: s for name, s in statistics.items() if not isinstance(s, Quantile)}
    return {
        "keys": draw(st.sampled_from(KEYS)),
        "target": Target(**TARGETS[target], **draw(_DATES)),
        "scheme": draw(SCHEMES[scheme]),
        "statistics": statistics,
    }


@st.composite
def revised(draw, scheme, target=None):
    """A source in which rows share an `id` or a `uid`, some exactly, and a definition for that."""
    target = target or draw(st.sampled_from([name for name in TARGETS if name != "matured"]))
    definition, name = draw(definitions(scheme, target)), draw(st.sampled_from(["id", "uid"]))
    definition["target"] = definition["target"].with_(event_id=name)
    rows, events = {}, st.integers(0, draw(st.sampled_from([3, 9, 40])))
    for row in draw(sources()):
        event = draw(events)
        place = event, oracle.time_of(row, definition["target"])
        rows.setdefault(place, row | {"id": event, "uid": f"u{event}"})
    return [*rows.values(), *list(rows.values())[::5]], definition


@st.composite
def mergeable(draw, target):
    """A source, perhaps revised, and a definition whose state holds from one cutoff to the next."""
    if target != "matured" and draw(st.booleans()):
        source, definition = draw(revised("Expanding", target))
    else:
        source, definition = draw(sources()), draw(definitions("Expanding", target))
    statistics = definition["statistics"].items()
    kept = {name: s for name, s in statistics if s.is_mergeable and not s.horizon.window}
    changes = {"statistics": kept or {"n": Count()}, "scheme": Expanding(5 * oracle.UNIT)}
    return source, definition | changes


def table_of(rows):
    columns = {name: pa.array([row[name] for row in rows], kind) for name, kind in SCHEMA.items()}
    for name, field in (("event_timestamp", "at"), ("known", "known")):
        columns[name] = pa.array([instant(row[field]) for row in rows], pa.timestamp("us", "UTC"))
    return pa.table(columns)


def frame_of(readers):
    frame = pd.DataFrame(readers)[["id", "uid", "a", "b"]]
    return frame.assign(event_timestamp=[instant(reader["at"]) for reader in readers])


def keys_of(readers):
    return [{"a": reader["a"], "b": reader["b"]} for reader in readers]


@contextmanager
def applied(rows, definition, **config):
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(folder, **config)
        repo.write(table_of(rows))
        yield repo, repo.apply(**definition)
