"""Numbers in bins, and keys with no target, through each way in."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from feast_encodings import (
    Code,
    Count,
    CsvSource,
    DefinitionError,
    Frequency,
    Key,
    KFold,
    Mean,
    Target,
    WoE,
)
from feast_encodings.sklearn import TargetEncoder
from repos import assert_close, day, either_memory

AMOUNT = Key("amount", bins=[10, 50, 200])
# 1 below 10, 2 from 10, 3 from 50, 4 from 200, and 5 nulls.
AMOUNTS = [-3, 10, 49, 50, 60, 199, 200, 201, 900, 10**6, *[None] * 5]
COUNTS = {"n": Count()}


def both_ways(repo, view, rows):
    repo.materialize()
    online = repo.online(rows, view)
    frame = pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in rows.items()})
    offline = repo.offline(frame.assign(event_timestamp=day(1000), id=None), view)
    for feature in view.features:
        assert_close(offline[feature.name], online[feature.name])
    return online


@either_memory
@pytest.mark.parametrize("datatype", [pa.int64(), pa.float64(), pa.float32(), pa.decimal128(12, 2)])
def test_a_bin_holds_its_lower_edge_and_null_is_apart(repo, memory, datatype):
    repo.write({"amount": pa.array(AMOUNTS, datatype), "y": [1] * 15})
    asked = [9.99, 10, "50", Decimal(200), math.inf, -math.inf, None, math.nan, "n/a", 2**70]
    with memory():
        found = both_ways(repo, repo.apply(keys=[AMOUNT], statistics=COUNTS), {"amount": asked})
    assert found["amount_n"] == [1, 2, 3, 4, 4, 1, 5, 5, 0, 4]
    assert found["amount"][:3] == asked[:3]


@pytest.mark.parametrize("value", [np.float32(0.7), Decimal("0.70"), 0.7])
def test_a_number_on_an_edge_is_in_one_bin_whatever_its_precision(repo, value):
    rows = repo.write({"amount": pa.array([value]), "y": [1]})
    view = repo.apply(keys=[Key("amount", bins=[0.7])], statistics=COUNTS)
    assert both_ways(repo, view, {"amount": [0.7, "0.7", value, 0.8, 0.6]})["amount_n"] == [
        1
    ] * 4 + [0]
    assert repo.offline(rows.assign(event_timestamp=day(9)), view).amount_n[0] == 1


def test_one_column_in_crosses_in_other_bins_and_as_it_is(repo):
    repo.write({"amount": AMOUNTS, "k": list("ab") * 7 + ["a"], "y": [1, 0, 0] * 5})
    cross = Key(("amount", "k"), bins={"amount": [100]})
    assert Key((Key("amount", bins=[100]), "k")) == cross
    keys = [AMOUNT, cross, Key("amount", name="raw")]
    view = repo.apply(keys=keys, statistics=COUNTS | {"code": Code("ordinal"), "woe": WoE()})
    found = both_ways(repo, view, {"amount": [60, 61], "k": ["a", "b"]})
    assert [found[f"{key.prefix}_n"] for key in keys] == [[3, 3], [3, 2], [1, 0]]
    assert found["amount_code"] == [3, 3]
    # 1 of the 5 positives and 2 of the 10 negatives.
    assert found["amount_woe"][0] == pytest.approx(math.log((2 / 7) / (3 / 12)))

    encodings = repo.encodings
    assert (
        "match values"
        in next(c for c in encodings.audit("risk").checks if "online" in c.name).detail
    )
    assert encodings.explain("risk", {"amount": 55}).features[0].count == 3
    exported = encodings.export("risk", key="amount").to_pydict()
    assert dict(zip(exported["amount by 10, 50, 200"], exported["amount_n"], strict=True)) == {
        -math.inf: 1,
        10: 2,
        50: 3,
        200: 4,
        None: 5,
    }
    traffic = pd.DataFrame({"amount": [55.5, 7.0], "k": ["a", "a"]})
    assert [key.unseen_rate for key in encodings.drift("risk", traffic).keys] == [0, 0, 1]
    assert encodings.report("risk", repo.path / "report.html").exists()


def test_other_edges_are_a_new_version_and_a_pin_keeps_its_own(repo):
    repo.write({"amount": AMOUNTS, "y": [1] * 15})
    view = repo.apply(keys=[AMOUNT], statistics=COUNTS)
    repo.materialize()
    repo.store.apply([pin := view.pin("v1")])
    view = repo.apply(keys=[Key("amount", bins=[0])], statistics=COUNTS)
    assert [both_ways(repo, each, {"amount": [60]})["amount_n"] for each in (view, pin)] == [
        [9],
        [3],
    ]


def test_csv_and_the_transformer_and_folds_agree(repo):
    random = np.random.default_rng(0)
    rows = repo.write(
        {"amount": random.lognormal(3, 1, 40).round(2), "y": random.integers(0, 2, 40)}
    )
    rows.to_csv(repo.path / "events.csv", index=False, sep=";", decimal=",")
    source = CsvSource(
        path="events.csv", timestamp_field="event_timestamp", options={"decimal_separator": ","}
    )
    view = repo.apply(source=source, keys=[AMOUNT], scheme=KFold("id"))
    repo.materialize()
    expected = TargetEncoder([AMOUNT], scheme=KFold("id")).fit_transform(rows, rows.y)[:, 0]
    assert_close(repo.offline(rows, view).amount_mean, expected)
    cut = rows.assign(amount=np.digitize(rows.amount, [10, 50, 200]))
    assert_close(
        TargetEncoder(["amount"], scheme=KFold("id")).fit_transform(cut, cut.y)[:, 0], expected
    )


@either_memory
def test_with_no_target_each_row_counts_from_its_event_time(repo, memory):
    rows = repo.write({"k": list("abaa"), "y": [None] * 4})
    statistics = {"n": Count(), "share": Frequency(), "code": Code("ordinal")}
    with memory():
        view = repo.apply(target=None, statistics=statistics)
        assert repo.offline(rows, view).k_n.tolist() == [0, 0, 1, 2]
        found = both_ways(repo, view, {"k": ["a", "b"]})
    assert [found[f"k_{name}"] for name in statistics] == [[3, 1], [0.75, 0.25], [1, 2]]
    assert repo.encodings.audit("risk").findings[0].name == "freshness"
    assert repo.encodings.drift("risk", rows).keys[0].psi == 0
    for call in (repo.encodings.rank, repo.encodings.tune, repo.encodings.suggest):
        with pytest.raises(ValueError, match="the view has none"):
            call(view)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda repo: Key("x", bins=[2, 1]), "each above the one before"),
        (lambda repo: Key("x", bins=[]), "need 1 to 255 edges"),
        (lambda repo: Key("x", bins=[math.nan]), "finite"),
        (lambda repo: Key("x", bins=10), "bins"),
        (lambda repo: Key(("x", "k"), bins=[1]), "which column of the cross"),
        (lambda repo: Key("x", bins={"z": [1]}), "names 'z'"),
        (lambda repo: repo.view(keys=[Key("y", bins=[1])]), "give away its label"),
        (lambda repo: repo.apply(keys=[Key("k", bins=[1])]), "bins need numbers"),
        (lambda repo: repo.view(target=None, statistics={"m": Mean()}), "there is no target"),
        (lambda repo: Target(None, positive=1), "about a label"),
    ],
)
def test_refusals(repo, make, message):
    repo.write({"k": ["a"], "y": [1]})
    with pytest.raises(DefinitionError, match=message):
        make(repo)
