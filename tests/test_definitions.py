"""A wrong definition is refused early, by name, and changes nothing."""

from datetime import timedelta

import pytest
from feast import FileSource
from pydantic import BaseModel, ValidationError

from feast_encodings import (
    Count,
    DataError,
    DefinitionError,
    EncodingError,
    Expanding,
    Key,
    KFold,
    Mean,
    Target,
)
from feast_encodings.definitions.encoding import Encoding
from repos import DAY, HOUR, Repo, day

ROWS = {
    "k": list("aab"),
    "y": [1, 0, 1],
    "verdict": ["fraud", "ok", "ok"],
    "twice": [5, 5, 6],
    "gap": [1, None, 2],
    "tags": [[1], [], []],
}


@pytest.mark.parametrize(
    "model", [Target("y"), Key("k"), Expanding(DAY), KFold("id"), Mean(), Count()]
)
def test_definitions_are_frozen_pydantic_models(model):
    assert isinstance(model, BaseModel)
    field = list(type(model).model_fields)[-1]
    with pytest.raises(ValidationError, match="frozen"):
        setattr(model, field, None)


def test_a_definition_survives_json(repo):
    encoding = repo.view(
        keys=["k", Key(("a", "b"), name="ab")],
        target=Target("y", positive=True, delay=timedelta(days=400, microseconds=1)),
        statistics={"m": Mean(prior=0.1, half_life=HOUR), "n": Count(window=DAY)},
    ).encoding
    assert Encoding.model_validate_json(encoding.model_dump_json()) == encoding


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (Expanding, "every: required. Say how often"),
        (lambda: Expanding(every=timedelta(0)), "every: .*greater than"),
        (lambda: Expanding(DAY, lag=-HOUR), "lag: .*greater than"),
        (lambda: Target("y", delay=7), "7 has no unit"),
        (lambda: Target("y", "known"), "by position only: column"),
        (lambda: KFold("id", folds=1), "folds: .*2"),
        (lambda: KFold("id", group="g", fold_column="f"), "Keep one"),
        (lambda: Mean(smoothing=-1), "smoothing"),
        (lambda: Mean(prior=float("nan")), "prior: .*finite"),
        (lambda: Mean(halflife=HOUR), "halflife: no such option.*half_life"),
        (lambda: Key(("a", "a")), "crosses a column with itself"),
    ],
)
def test_wrong_parts(define, message):
    with pytest.raises(DefinitionError, match=message):
        define()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": Target("y")}, r"'y' became known.*delay=timedelta\(0\)"),
        ({"keys": ["a_b", ("a", "b")]}, "both give a feature named 'a_b_mean'.*name="),
        ({"keys": ["k", "k_a"], "statistics": {"a_n": Count(), "n": Count()}}, "named 'k_a_n'"),
        ({"keys": ["k", "k_mean"]}, "'k_mean'.*input column"),
        ({"keys": ["y"]}, "'y' is also a key"),
        ({"scheme": KFold("id", fold_column="y")}, "'y' is also fold_column"),
        ({"keys": "k"}, "pass a list"),
        ({"keys": []}, "keys"),
        ({"statistics": {"m": Mean}}, "not a statistic"),
        ({"statistics": {}}, "statistics"),
        ({"scheme": KFold("id"), "statistics": {"m": Mean(window=DAY)}}, "KFold ignores time"),
        ({"source": FileSource(path="events.parquet")}, "timestamp_field"),
    ],
)
def test_wrong_views(repo, options, message):
    with pytest.raises(DefinitionError, match=f"'risk'.*{message}"):
        repo.view(**options)


@pytest.mark.parametrize("registry", ["file", "sql"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": ["kk"]}, "no column 'kk', which is a key. Did you mean 'k'"),
        ({"target": Target("y", known_at="seen")}, "no column 'seen', which is known_at"),
        ({"target": Target("y", known_at="twice")}, "'twice' must hold timestamps"),
        ({"target": Target("verdict", delay=DAY)}, "'verdict' holds text.*positive="),
        ({"scheme": KFold("twice")}, "'twice' has duplicates.*such as 5.*group="),
        ({"scheme": KFold("gap")}, "'gap' is null in 1 .*where="),
        ({"keys": ["tags"]}, "'tags' has type list.*cannot be a category"),
        ({"where": "month < 3"}, "where='month < 3' failed"),
        ({"where": "true; DROP TABLE x"}, "failed. Write one DuckDB condition"),
        ({"source": FileSource(path="no.parquet", timestamp_field="t")}, "no file at .*no.parquet"),
    ],
)
def test_apply_refuses_and_leaves_the_registry_and_the_live_version(
    tmp_path, registry, options, message
):
    sql = {"registry": {"registry_type": "sql", "path": f"sqlite:///{tmp_path}/registry.db"}}
    repo = Repo(tmp_path, **(sql if registry == "sql" else {}))
    repo.write(ROWS)
    view = repo.apply()
    repo.materialize()
    before = repo.online({"k": ["a"]}, view)

    with pytest.raises(EncodingError, match=f"'risk'.*{message}"):
        repo.store.apply([repo.view(name="fine"), repo.view(**options)])

    for store in (repo.store, repo.fresh_store()):
        assert store.list_feature_views() == [view]
    assert repo.online({"k": ["a"]}, view) == before
    assert [version.id for version in repo.encodings.versions("risk")] == ["v1"]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"id": [1, 1, 2]}, {"scheme": KFold("id")}, "'id' has duplicates"),
        ({"y": [1, float("inf"), 0]}, {}, "'y' has 1 values that are infinite, such as inf"),
        (
            {"verdict": ["Fraud", "ok", "ok"]},
            {"target": Target("verdict", positive="fraud", delay=DAY)},
            "never occurs",
        ),
    ],
)
def test_a_source_that_goes_bad_leaves_the_live_version(repo, rows, options, message):
    repo.write(ROWS)
    view = repo.apply(**options)
    repo.materialize(day(10))
    before = repo.online({"k": ["a"]}, view)
    repo.write(ROWS | rows)
    with pytest.raises((DataError, DefinitionError), match=f"'risk'.*{message}"):
        repo.materialize(day(20))
    assert repo.encodings.live("risk").id == "v1"
    assert repo.online({"k": ["a"]}, view) == before


def test_without_the_provider_apply_names_the_line(tmp_path):
    repo = Repo(tmp_path, provider="local")
    repo.write(ROWS)
    with pytest.raises(DefinitionError, match=r"provider: feast_encodings\.EncodingProvider"):
        repo.apply()
    assert not repo.store.list_feature_views()


@pytest.mark.parametrize("block", [{"pth": "x"}, {"memory_limit": "lots"}, "data"])
def test_wrong_settings(tmp_path, block):
    repo = Repo(tmp_path, encodings=block)
    repo.write(ROWS)
    with pytest.raises(DefinitionError, match=r"`encodings` in feature_store\.yaml"):
        repo.apply()


@pytest.mark.parametrize(
    ("delay", "written"),
    [
        (timedelta(days=7), "days=7"),
        (timedelta(days=1, hours=3), "hours=27"),
        (timedelta(minutes=90), "minutes=90"),
        (timedelta(seconds=1.5), "microseconds=1500000"),
    ],
)
def test_a_duration_is_written_in_its_largest_whole_unit(delay, written):
    assert Target("y", delay=delay).summary == f"Target(column='y', delay=timedelta({written}))"
