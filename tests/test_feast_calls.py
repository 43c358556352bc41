"""Encodings through each of Feast's Python calls, alone and beside other features."""

import asyncio

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feast import Entity, FeatureService, FeatureView, Field, FileSource, RequestSource, ValueType
from feast.errors import FeatureNameCollisionError, SavedDatasetLocationAlreadyExists
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.on_demand_feature_view import on_demand_feature_view
from feast.protos.feast.types.Value_pb2 import RepeatedValue, Value
from feast.types import Float64, Int64

from feast_encodings import Count, EncodingError, KFold, RequestError
from repos import DAY, Repo, assert_identical, day

# By day 6 the counts are a: 3, b: 2, null: 1.
EVENTS = {"k": ["a", "b", "a", None, "a", "b"], "y": [1, 0, 1, 0, 0, 1]}
ROWS = pd.DataFrame(
    {
        "k": ["b", "a", "a", None, "new", "a"],
        "to": ["a", "b", "new", "a", "a", None],
        "user": [2, 1, 1, 2, 9, 1],
        "shop": [1, 1, 2, 2, 1, 1],
        "amount": [10.0, 20.0, 30.0, 40.0, 50.0, 60.0],
        "event_timestamp": day(6),
    },
    index=[5, 3, 3, 0, 9, 1],
)
COUNTS = [2, 3, 3, 1, 0, 3]


def ordinary(repo, key, feature, values):
    repo.write({key: [1, 2], feature: values}, name=key)
    entity = Entity(name=key, value_type=ValueType.INT64)
    source = FileSource(path=f"{key}.parquet", timestamp_field="event_timestamp")
    schema = [Field(name=key, dtype=Int64), Field(name=feature, dtype=Int64)]
    return [entity, FeatureView(name=f"{key}s", entities=[entity], schema=schema, source=source)]


def fill(repo):
    repo.write(EVENTS)
    risk = repo.view(statistics={"n": Count()})
    recent = repo.view(name="recent", statistics={"n": Count(window=2 * DAY)})
    user, users = ordinary(repo, "user", "age", [30, 40])
    request = RequestSource(name="payment", schema=[Field(name="amount", dtype=Float64)])

    @on_demand_feature_view(sources=[risk, request], schema=[Field(name="share", dtype=Float64)])
    def per_label(inputs):
        return (inputs["amount"] / (inputs["k_n"] + 1)).to_frame("share")

    @on_demand_feature_view(
        sources=[recent, users], schema=[Field(name="sum", dtype=Float64)], mode="python"
    )
    def blend(inputs):
        pairs = zip(inputs["k_n"], inputs["age"], strict=True)
        return {"sum": [float(n + (age if age and age == age else 0)) for n, age in pairs]}

    aliased = [
        risk.with_name("sender"),
        risk.with_name("receiver").with_join_key_map({"k": "to"}),
        users.with_name("owner").with_join_key_map({"user": "shop"}),
    ]
    services = [
        FeatureService(name="plain", features=[risk]),
        FeatureService(name="mixed", features=[risk[["k_n"]], users, per_label]),
        FeatureService(name="aliased", features=aliased),
        FeatureService(name="precomputed", features=[risk], precompute_online=True),
    ]
    shops = ordinary(repo, "shop", "size", [7, 8])
    repo.store.apply([risk, recent, user, users, *shops, per_label, blend, *services])
    repo.store.materialize(day(0), day(6))
    return repo


@pytest.fixture(scope="module", params=["file", "duckdb"])
def shop(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)  # Feast's duckdb store takes paths from the cwd
        yield fill(Repo(path, offline_store={"type": request.param}))


def read(store, way, features, **options):
    if isinstance(features, str):
        features = store.get_feature_service(features)
    rows = ROWS.drop(columns="event_timestamp")
    match way:
        case "to_df":
            return store.get_historical_features(ROWS, features, **options).to_df()
        case "to_arrow":
            return store.get_historical_features(ROWS, features, **options).to_arrow().to_pydict()
        case "online":
            return store.get_online_features(features, rows.to_dict("records"), **options).to_dict()
        case "async":
            call = store.get_online_features_async(features, rows.to_dict("list"), **options)
            return asyncio.run(call).to_df()


SHARES = list(ROWS.amount / (np.array(COUNTS) + 1))
AGES = [40, 30, 30, 40, None, 30]


@pytest.mark.parametrize("way", ["to_df", "to_arrow", "online", "async"])
@pytest.mark.parametrize(
    ("features", "full", "expected"),
    [
        (["risk:k_n"], False, {"k_n": COUNTS}),
        (
            ["risk:k_n", "recent:k_n"],
            True,
            {"risk__k_n": COUNTS, "recent__k_n": [1, 1, 1, 0, 0, 1]},
        ),
        ("plain", False, {"k_n": COUNTS}),
        ("mixed", False, {"k_n": COUNTS, "age": AGES, "share": SHARES}),
        ("mixed", True, {"risk__k_n": COUNTS, "users__age": AGES, "per_label__share": SHARES}),
        (
            ["users:age", "risk:k_n", "shops:size"],
            False,
            {"age": AGES, "k_n": COUNTS, "size": [7, 7, 8, 8, 7, 7]},
        ),
        (["per_label:share"], False, {"share": SHARES}),
        # Both on-demand views have an input named k_n, each from another view.
        (
            ["risk:k_n", "blend:sum", "per_label:share"],
            False,
            {"k_n": COUNTS, "sum": [41, 31, 31, 40, 0, 31], "share": SHARES},
        ),
        (
            "aliased",
            True,
            {
                "sender__k_n": COUNTS,
                "receiver__k_n": [3, 2, 0, 3, 3, 1],
                "owner__age": [30, 30, 40, 40, 30, 30],
            },
        ),
    ],
)
def test_every_read_gives_the_same_rows(shop, way, features, full, expected):
    result = read(shop.store, way, features, full_feature_names=full)
    assert [name for name in result if name in expected] == list(expected)
    assert list(result["k"]) == list(ROWS.k)
    for name, values in expected.items():
        assert_identical(result[name], values, name)


def test_the_entity_frame_comes_back_whole_and_is_left_alone(shop):
    rows = ROWS.assign(note=pd.Categorical(list("xyzxyz")), n=pd.array([1, None] * 3, "Int8"))
    rows = pd.concat([rows, rows])
    before = rows.copy()
    result = shop.offline(rows, ["risk:k_n", "users:age"])
    pd.testing.assert_frame_equal(result[list(rows)], before.reset_index(drop=True))
    pd.testing.assert_frame_equal(rows, before)
    assert list(result) == [*rows, "k_n", "age"]
    assert result.k_n.dtype == "float64"


def test_an_empty_entity_frame(shop):
    job = shop.store.get_historical_features(ROWS[:0], ["risk:k_n", "users:age"])
    assert list(job.to_df()) == [*ROWS, "k_n", "age"]
    assert (job.to_arrow().num_rows, job.to_arrow()["k_n"].type) == (0, pa.float64())


@pytest.mark.parametrize("path", ["saved/train.parquet", "saved/train"])
def test_persist_and_saved_datasets(shop, path):
    job = shop.store.get_historical_features(ROWS, ["risk:k_n", "users:age"])
    storage = SavedDatasetFileStorage(path=path)
    job.persist(storage)
    assert list(pd.read_parquet(shop.path / path).k_n) == COUNTS
    with pytest.raises(SavedDatasetLocationAlreadyExists):
        job.persist(storage)
    shop.store.create_saved_dataset(job, "train", storage, allow_overwrite=True)
    saved = shop.fresh_store().get_saved_dataset("train").to_df().sort_values("amount")
    assert (list(saved.k), list(saved.k_n)) == (list(ROWS.k), COUNTS)


def test_the_proto_says_what_to_dict_says(shop):
    from feast.online_response import OnlineResponse

    rows = {"k": ["a", None, 7], "user": [1, 2, 9]}
    response = shop.store.get_online_features(["risk:k_n", "users:age"], rows)
    expected = {"user": [1, 2, 9], "k": ["a", None, 7], "k_n": [3, 1, 0], "age": [30, 40, None]}
    assert response.to_dict() == expected
    assert OnlineResponse(response.proto).to_dict(True) == response.to_dict(True)


def test_entity_values_as_protos(shop):
    keys = RepeatedValue(val=[Value(string_val="a"), Value()])
    assert shop.online({"k": keys}, "risk:k_n")["k_n"] == [3, 1]


def test_ordinary_views_alone_get_feasts_own_answers(shop):
    job = shop.store.get_historical_features(ROWS[:2], ["users:age"])
    response = shop.store.get_online_features(["users:age"], [{"user": 1}])
    assert type(job).__module__.startswith("feast.")
    assert type(response).__module__.startswith("feast.")
    assert response.to_dict() == {"user": [1], "age": [30]}


def test_same_named_features_need_full_names(shop):
    with pytest.raises(FeatureNameCollisionError):
        shop.online({"k": ["a"]}, ["risk:k_n", "recent:k_n"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda s: s.get_historical_features(ROWS.assign(k_n=0), ["risk:k_n"]),
            "already has a column 'k_n'",
        ),
        (
            lambda s: s.get_historical_features(ROWS.drop(columns="k"), ["risk:k_n"]).to_df(),
            "needs one column 'k'",
        ),
        (
            lambda s: s.get_historical_features(ROWS[["k"]], ["risk:k_n"]).to_df(),
            "Name it 'event_timestamp'",
        ),
        (lambda s: s.get_historical_features(ROWS, ["risk:k_n"]).to_df(timeout=0), "took over 0 s"),
        (lambda s: s.get_online_features(["risk:k_n"], [{"j": "a"}]), "no 'k', which is a key"),
        (lambda s: s.get_online_features(["risk:k_n"], {"k": "ab"}), "one string"),
        (lambda s: s.get_online_features(["risk:k_n"], {"k": ["a"], "j": []}), "differ in length"),
        (
            lambda s: s.get_online_features(s.get_feature_service("precomputed"), [{"k": "a"}]),
            "precompute_online",
        ),
        (lambda s: s.write_to_online_store("risk", ROWS.assign(k_n=1.0)), "only from its labels"),
    ],
)
def test_what_cannot_be_honoured_raises(shop, call, message):
    with pytest.raises(EncodingError, match=message):
        call(shop.store)


def test_feasts_own_definition_versions_are_refused(tmp_path):
    registry = {"path": "data/registry.db", "enable_online_feature_view_versioning": True}
    repo = Repo(tmp_path, registry=registry)
    repo.write(EVENTS)
    repo.apply()
    repo.apply(statistics={"n": Count()})
    repo.materialize()
    assert repo.online({"k": ["a"]}, "risk:k_n")["k_n"] == [3]
    with pytest.raises(RequestError, match="pin"):
        repo.online({"k": ["a"]}, "risk@v0:k_mean")
    with pytest.raises(RequestError, match="pin"):
        repo.offline(ROWS, "risk@v0:k_mean")
    with pytest.raises(RequestError, match="earlier definition"):
        repo.store.materialize(day(0), day(9), ["risk"], version="v0")


def test_a_fitted_view_needs_the_row_id_and_no_time(repo):
    repo.write(EVENTS)
    view = repo.apply(scheme=KFold("id"), statistics={"n": Count()})
    repo.materialize()
    assert list(repo.offline({"k": ["a"], "id": [None]}, view).k_n) == [3]
    with pytest.raises(RequestError, match=r"'id', which is row_id.*its own label"):
        repo.offline(ROWS, view)
