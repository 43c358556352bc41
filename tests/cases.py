"""Hypothesis strategies for small sources and definitions, dense in ties and boundaries."""

import tempfile
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st

from feast_encodings import Count, Expanding, KFold, Mean, Target
from repos import START, Repo

TIMES = st.integers(-12, 24).map(lambda n: 5 * n)
SCHEMA = {
    "id": pa.int64(),
    "uid": pa.string(),
    "a": pa.string(),
    "b": pa.int64(),
    "customer": pa.string(),
    "split": pa.int64(),
    "y": pa.float64(),
}


def span(*options):
    return st.sampled_from([None if n is None else timedelta(minutes=n) for n in options])


def instant(minutes):
    return None if minutes is None else START + timedelta(minutes=minutes)


@st.composite
def sources(draw):
    label = draw(
        st.sampled_from([st.sampled_from([0.0, 1.0]), st.integers(-500, 500).map(lambda n: n / 7)])
    )
    row = st.fixed_dictionaries(
        {
            "a": st.sampled_from(["x", "x", "y", "", None]),
            "b": st.sampled_from([1, 1, 2, None]),
            "customer": st.sampled_from(["ann", "bo", "cy", None]),
            "split": st.integers(0, 2),
            "at": TIMES,
            "known": st.one_of(TIMES, TIMES, TIMES, st.none()),
            "y": st.one_of(label, label, label, st.none()),
        }
    )
    rows = draw(st.lists(row, min_size=draw(st.sampled_from([0, 8, 16])), max_size=24))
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

targets = st.one_of(
    st.builds(Target, column=st.just("y"), known_at=st.just("known"), delay=span(None, 10)),
    st.builds(Target, column=st.just("y"), delay=span(0, 5, 13)),
)
expanding = st.builds(Expanding, every=span(None, 5, 15, 60), lag=span(0, 0, 5, 7))
fitted = st.one_of(
    st.builds(
        KFold,
        row_id=st.sampled_from(["id", "uid"]),
        folds=st.integers(2, 5),
        seed=st.integers(0, 9),
    ),
    st.builds(KFold, row_id=st.just("id"), group=st.just("customer")),
    st.builds(KFold, row_id=st.just("uid"), fold_column=st.just("split")),
)


@st.composite
def definitions(draw, schemes):
    scheme = draw(schemes)
    timed = isinstance(scheme, Expanding)
    horizon = {"half_life": span(None, 1, 20), "window": span(None, 15, 22)} if timed else {}
    means = st.builds(
        Mean,
        smoothing=st.sampled_from([0, 1, 20]),
        prior=st.sampled_from([None, None, 0.25]),
        min_count=st.sampled_from([0, 0, 2]),
        **horizon,
    )
    statistics = {"m1": draw(means), "m2": draw(means), "n": draw(st.builds(Count, **horizon))}
    return {
        "keys": ["a", "b", ("a", "b")],
        "target": draw(targets),
        "scheme": scheme,
        "statistics": statistics,
    }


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
def applied(rows, definition):
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(folder)
        repo.write(table_of(rows))
        yield repo, repo.apply(**definition)
