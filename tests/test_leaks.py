"""No label reaches a row that may not see it."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.preprocessing import TargetEncoder

import oracle
from cases import SCHEMES, applied, definitions, frame_of, instant, revised, sources
from feast_encodings import Count, Expanding, KFold, Mean, Target
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.plan.membership import RollCall
from repos import START, assert_close, assert_identical


def training_set(rows, readers, definition):
    with applied(rows, definition) as (repo, view):
        if not isinstance(definition["scheme"], Expanding):
            repo.materialize(instant(500))
        return repo.offline(frame_of(readers), view)[[f.name for f in view.features]]


def flipped(row, shift):
    others = {
        "amount": lambda y: shift - y,
        "flag": lambda y: 1 - y,
        "grade": {"high": "low", "low": "high", "mid": "high"}.get,
    }
    return row | {name: other(row[name]) for name, other in others.items() if row[name] is not None}


@pytest.mark.parametrize("scheme", SCHEMES)
@given(sources(), st.integers(0, 99), st.sampled_from([1e18, 1]), st.data())
def test_hidden_labels_leave_no_trace_not_even_in_rounding(scheme, rows, pick, shift, data):
    definition = data.draw(definitions(scheme))
    labels = oracle.labels_of(rows, definition["target"])
    assume(labels)
    reader = labels[pick % len(labels)].row
    passes = oracle.visible_to(reader, labels, definition["scheme"])
    seen = {label.row["id"] for visible in passes for label in visible}
    assert reader["id"] not in seen
    changed = [row if row["id"] in seen else flipped(row, shift) for row in rows]
    assume(all(any(r["grade"] == "high" for r in source) for source in (rows, changed)))
    before, after = (training_set(source, [reader], definition) for source in (rows, changed))
    assert_identical(after.iloc[0], before.iloc[0], str(list(before)))


@pytest.mark.parametrize("scheme", SCHEMES)
@given(st.integers(0, 99), st.sampled_from([1e18, 1]), st.data())
def test_neither_do_replaced_labels_nor_other_revisions_of_a_row(scheme, pick, shift, data):
    rows, definition = data.draw(revised(scheme))
    encoding = Encoding(**definition)
    labels = oracle.labels_of(rows, encoding.target)
    assume(labels)
    reader = labels[pick % len(labels)].row
    standing = [x for x in labels if scheme == "Expanding" or x.counts_at(10**9)]
    seen = [x.row for each in oracle.visible_to(reader, standing, encoding.scheme) for x in each]
    assert scheme == "Expanding" or reader["id"] not in {row["id"] for row in seen}
    changed = [row if row in seen else flipped(row, shift) for row in rows]
    with patch.object(RollCall, "check_members"):  # among so few rows, most may have other keys
        before, after = (training_set(source, [reader], definition) for source in (rows, changed))
    assert_identical(after.iloc[0], before.iloc[0], str(list(before)))


@pytest.mark.parametrize("scheme", SCHEMES)
@given(sources(), st.data())
def test_the_order_of_the_source_changes_nothing(scheme, rows, data):
    assume(rows)
    definition, shuffled = data.draw(definitions(scheme)), data.draw(st.permutations(rows))
    before, after = (training_set(source, rows, definition) for source in (rows, shuffled))
    np.testing.assert_allclose(after, before, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("scheme", [KFold("id", fold_column="fold"), KFold("id", seed=3)])
def test_kfold_equals_scikit_learn_on_the_same_folds(repo, scheme, regression):
    random, n = np.random.default_rng(0), 5_000
    frame = pd.DataFrame(
        {
            "id": np.arange(n),
            "k": random.zipf(1.4, n).astype(str),
            "y": random.normal(50, 20, n) if regression else random.integers(0, 2, n),
            "fold": random.integers(0, 4, n),
            "event_timestamp": START,
        }
    )
    repo.write(frame)
    view = repo.apply(scheme=scheme, target=Target("y"), statistics={"m": Mean(smoothing=7)})
    repo.materialize()
    folds = np.array([oracle.fold_of(row, scheme) for row in frame.to_dict("records")])
    splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in np.unique(folds)]
    peer = TargetEncoder(smooth=7, target_type="continuous", cv=splits)
    assert_close(repo.offline(frame, view).k_m, peer.fit_transform(frame[["k"]], frame.y)[:, 0])
    new = pd.DataFrame({"k": ["1", "2", "unseen"]})
    assert_close(repo.online(new.to_dict("list"), view)["k_m"], peer.transform(new)[:, 0])


def test_rows_of_one_group_share_a_fold(repo):
    customers = [f"c{n // 2}" for n in range(200)]
    frame = repo.write({"customer": customers, "y": [1] * 200})
    scheme = KFold("id", group="customer")
    view = repo.apply(keys=["customer"], scheme=scheme, statistics={"n": Count()})
    repo.materialize()
    assert set(repo.offline(frame, view).customer_n) == {0}
    assert repo.online({"customer": ["c0"]}, view)["customer_n"] == [2]


@pytest.mark.parametrize("spell", [float, str, np.int32])
def test_a_row_id_in_another_type_is_still_a_training_row(repo, spell):
    frame = repo.write({"k": list("abcdef"), "y": [1] * 6})
    view = repo.apply(scheme=KFold("id"), statistics={"n": Count()})
    repo.materialize()
    assert set(repo.offline(frame.assign(id=frame.id.map(spell)), view).k_n) == {0}
