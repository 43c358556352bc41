"""A fitted scheme never hands a row its own label because its id has changed."""

from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from feast import FeatureService

from feast_encodings import KFold, Membership, RequestError
from feast_encodings.sklearn import TargetEncoder
from repos import day, either_memory, ours

RANDOM, N = np.random.default_rng(0), 48
ROWS = pd.DataFrame(
    {"id": np.arange(N), "k": RANDOM.integers(0, 20, N), "y": RANDOM.integers(0, 2, N)}
).assign(event_timestamp=day(0))
UUIDS = [str(UUID(bytes=RANDOM.bytes(16))) for _ in range(N)]


def fitted(repo, rows):
    repo.write(rows)
    view = repo.apply(scheme=KFold("id"))
    repo.materialize()
    return view


def renumbered(rows):
    return rows.sample(frac=1, random_state=0).assign(id=np.arange(len(rows)))


@either_memory
def test_a_table_that_was_shuffled_and_renumbered_is_refused(repo, memory):
    view = fitted(repo, ROWS)
    with memory(), pytest.raises(RequestError, match="'risk'.*'id'.*other keys.*own labels"):
        repo.offline(renumbered(ROWS), view)


def test_also_where_one_category_has_most_rows(repo):
    keys = np.where(np.arange(2_000) % 10, -1, np.arange(2_000))
    rows = pd.DataFrame({"id": range(2_000), "k": keys, "y": 1, "event_timestamp": day(0)})
    view = fitted(repo, rows)
    with pytest.raises(RequestError, match="other keys"):
        repo.offline(renumbered(rows), view)
    assert len(repo.offline(rows.assign(k=rows.k.mask(rows.id < 100, 5)), view)) == 2_000


@either_memory
def test_the_job_counts_its_rows_and_lets_some_keys_and_aliases_differ(repo, memory):
    view = fitted(repo, ROWS)
    rows = pd.concat([ROWS, ROWS[:3].assign(id=[-1, -2, None])], ignore_index=True)
    rows = rows.assign(k=rows.k.mask(rows.index < 20, 99), to=rows.k + 1)
    other = view.with_name("other").with_join_key_map({"k": "to"})
    repo.store.apply([both := FeatureService(name="both", features=[view.with_name("own"), other])])
    job = repo.store.get_historical_features(rows, both, full_feature_names=True)
    with memory():
        job.to_df()
    assert job.membership == dict.fromkeys(["own", "other"], Membership(N, not_members=3))


PADDED = [f"{n:03}" for n in range(N)]
OTHER_FORMS = {
    "zeros dropped": (PADDED, np.arange(N)),
    "zeros added": ([str(n) for n in range(N)], PADDED),
    "through floats": ([str(n) for n in range(N)], [str(float(n)) for n in range(N)]),
    "capitals": (UUIDS, [each.upper() for each in UUIDS]),
    "no dashes": (UUIDS, [each.replace("-", "") for each in UUIDS]),
    "padded": (UUIDS, [f"{each}  " for each in UUIDS]),
    "a few among new rows": (UUIDS, [UUIDS[0].upper(), *(f"new {n}" for n in range(N - 1))]),
}


@either_memory
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_ids_in_another_form_are_refused(repo, form, memory):
    stored, asked = OTHER_FORMS[form]
    view = fitted(repo, ROWS.assign(id=stored))
    with memory(), pytest.raises(RequestError, match="'id' has the version's ids in another form"):
        repo.offline(ROWS.assign(id=asked), view)


@either_memory
def test_new_ids_may_differ_from_old_ones_only_in_case(repo, memory):
    view = fitted(repo, ROWS.assign(id=[f"a{n}" for n in range(N)]))
    new = ROWS.assign(id=[f"A{n}" for n in range(N)], k=ROWS.k[::-1].to_numpy())
    job = repo.store.get_historical_features(new, ["risk:k_mean"])
    with memory():
        assert list(job.to_df().k_mean) == repo.online({"k": list(new.k)}, view)["k_mean"]
    assert job.membership == {"risk": Membership(0, N)}


@pytest.mark.parametrize("dtype", ["int64", "float64", "str"])
def test_float32_ids_past_2_to_the_24_are_refused(repo, dtype):
    ids = ROWS.id + 2**24
    view = fitted(repo, ROWS.assign(id=ids.astype(dtype)))
    with pytest.raises(RequestError, match="'id'.*float32 too large"):
        repo.offline(ROWS.assign(id=ids.astype("float32")), view)


def test_the_transformer_makes_the_same_checks():
    encoder = TargetEncoder(["k"], scheme=KFold("id")).fit(ROWS.assign(id=PADDED), ROWS.y)
    with pytest.raises(RequestError, match="another form"):
        encoder.transform(ROWS)
    with pytest.raises(RequestError, match="other keys"):
        encoder.transform(renumbered(ROWS).assign(id=PADDED))


def test_the_command_says_how_many_rows_were_held_out(repo):
    fitted(repo, ROWS[:40])
    ROWS.to_parquet(rows := repo.path / "rows.parquet")
    output = ours("-c", repo.path, "training-set", "risk", "-e", rows, "-o", repo.path / "out")
    assert "risk: 40 rows held out, 8 not members." in output
