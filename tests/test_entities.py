"""Entity rows in any form, and training sets that stream."""

from contextlib import nullcontext

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from feast_encodings import Code, Count, KFold, Mean, RequestError
from repos import Repo, day, ours, short_of_memory
from test_feast_calls import AGES, COUNTS, ROWS, SHARES, fill

BIG = 2**53 + 1
TABLE = pa.table({"k": [BIG, None, 7, BIG], "note": list("wxyz"), "event_timestamp": [day(9)] * 4})
FORMS = {
    "arrow": lambda path: TABLE,
    "arrow dtypes": lambda path: TABLE.to_pandas(types_mapper=pd.ArrowDtype).set_index(
        [list("aabb")]
    ),
    "polars": lambda path: pl.from_arrow(TABLE),
    "sql": lambda path: "SELECT * FROM 'rows.parquet'",
    "dataset": lambda path: ds.dataset(path / "rows.parquet"),
}


@pytest.mark.parametrize("memory", [nullcontext, short_of_memory])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(repo, form, memory):
    repo.write({"k": [BIG, BIG, BIG - 1, None], "y": [1] * 4})
    pl.from_arrow(TABLE).write_parquet(repo.path / "rows.parquet")
    repo.apply(statistics={"n": Count()})
    job = repo.store.get_historical_features(FORMS[form](repo.path), ["risk:k_n"])
    expected = TABLE.append_column("k_n", [[2, 1, 0, 2]]).to_pydict()
    with memory():
        assert (
            job.to_arrow().to_pydict() == job.to_arrow_reader().read_all().to_pydict() == expected
        )
        assert (job.to_df().k[0], list(job.to_df().k_n)) == (BIG, [2, 1, 0, 2])


def test_a_null_timestamp_names_its_row(repo):
    repo.write({"k": ["a"], "y": [1]})
    view = repo.apply()
    with pytest.raises(RequestError, match="null in row 2 of the entity frame"):
        repo.offline({"k": "a", "event_timestamp": [day(1), day(1), None]}, view)


@pytest.mark.parametrize("scheme", [{}, {"scheme": KFold("id", noise=0.1)}])
def test_a_streamed_training_set_equals_one_in_memory(repo, monkeypatch, scheme):
    rows = repo.write({"k": [f"0{n % 7}" for n in range(40)], "y": [n % 3 for n in range(40)]})
    statistics = {"m": Mean(), "o": Code("ordinal"), "h": Code("hash", buckets=99)}
    view = repo.apply(statistics=statistics, **scheme)
    repo.materialize(day(30))
    expected = repo.offline(rows, view)
    monkeypatch.chdir(repo.path.parent)
    rows.to_csv("rows.csv", index=False)
    for entities in ("repo/events.parquet", "rows.csv", "FROM 'events.parquet'"):
        with short_of_memory():
            ours(
                "-c",
                repo.path,
                "training-set",
                "risk",
                "-e",
                entities,
                "-o",
                "out.parquet",
                "--overwrite",
            )
        columns = ["k", "id", "k_m", "k_o", "k_h"]
        pd.testing.assert_frame_equal(
            pd.read_parquet("out.parquet")[columns], expected[columns], rtol=1e-12
        )
    assert "--overwrite" in ours(
        "-c", repo.path, "training-set", "risk", "-e", "rows.csv", "-o", "out.parquet", code=2
    )
    assert "not a view" in ours(
        "-c", repo.path, "training-set", "risk:x", "-e", "rows.csv", "-o", "x.parquet", code=2
    )


def test_ordinary_and_on_demand_features_stream_too(tmp_path):
    repo = fill(Repo(tmp_path))
    pd.concat([ROWS] * 2, ignore_index=True).to_parquet(tmp_path / "rows.parquet")
    with short_of_memory():
        repo.encodings.training_set(["mixed"], tmp_path / "rows.parquet", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    expected = pd.DataFrame({"k_n": COUNTS * 2, "age": AGES * 2, "share": SHARES * 2}, dtype=float)
    pd.testing.assert_frame_equal(found[list(expected)].astype(float), expected)
