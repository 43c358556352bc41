"""A version is its content: no other archive, and no later option, changes what it means."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from feast_encodings import Code, Count, Expanding, KFold, Mean, Ordered, Target, VersionError
from feast_encodings.definitions import Key, LeaveOneOut, Sigmoid
from feast_encodings.definitions.statistics.base import built_in
from feast_encodings.plugin.online.online_table import FeastTable
from feast_encodings.serving.layout import Contents
from feast_encodings.versions.record import NewerFormat
from repos import DAY, HOUR, Repo, day, ours
from test_pins import FIXTURE

ROWS, COUNT = {"k": ["a"] * 10, "y": [1, 0] * 5}, {"n": Count()}
UNKNOWN = "does not know, so nothing was written.*shared.*take-over risk"


def served(repo, view="risk"):
    return repo.fresh_store().get_online_features([f"{view}:k_n"], [{"k": "a"}]).to_dict()["k_n"][0]


def files(repo):
    return {path: path.read_bytes() for path in (repo.path / "data").rglob("*") if path.is_file()}


@pytest.fixture
def view(repo):
    """v1 serves 2 and is pinned; v2 serves 4 and is live."""
    repo.write(ROWS)
    view = repo.apply(statistics=COUNT)
    repo.materialize(day(2))
    repo.store.apply([view.pin("v1")])
    repo.materialize(day(4))
    return view


def test_a_job_in_a_fresh_container_writes_nothing(repo, view):
    shutil.rmtree(repo.path / "data/encodings")
    before = files(repo)
    with pytest.raises(VersionError, match=UNKNOWN):
        repo.store.materialize_incremental(day(3), ["risk"])
    assert files(repo) == before

    other = repo.encodings.build("risk", day(3))
    assert other.id == "v1"
    with pytest.raises(VersionError, match=UNKNOWN):
        repo.encodings.promote("risk", other)
    for use in (
        lambda: repo.store.apply([view.pin("v1")]),
        lambda: repo.store.materialize_incremental(day(3), ["risk_v1"]),
        lambda: repo.offline({"k": ["a"], "event_timestamp": day(9)}, "risk_v1:k_n"),
    ):
        with pytest.raises(VersionError, match="pinned to a v1.*holds other values"):
            use()
    assert (served(repo), served(repo, "risk_v1")) == (4, 2)
    assert not repo.encodings.verify("risk").ok
    assert not repo.encodings.verify("risk_v1").ok
    assert "another path" in ours("-c", repo.path, "status", "risk", "--check", code=1)


def test_a_pin_holds_though_the_online_store_was_lost_too(repo, view):
    shutil.rmtree(repo.path / "data/encodings")
    (repo.path / "data/online.db").unlink()
    repo.configure()
    repo.apply(statistics=COUNT)
    repo.store.materialize_incremental(day(3), ["risk"])
    with pytest.raises(VersionError, match="holds other values"):
        repo.store.apply([view.pin("v1")])


@pytest.mark.parametrize("change", ["a promotion", "a rollback"])
def test_an_older_backup_must_take_over_on_purpose(repo, view, change):
    folder = repo.path / "data/encodings"
    shutil.copytree(folder, repo.path / "backup")
    repo.materialize(day(6)) if change == "a promotion" else repo.encodings.rollback("risk")
    before = served(repo)
    shutil.rmtree(folder)
    shutil.copytree(repo.path / "backup", folder)
    with pytest.raises(VersionError, match=UNKNOWN):
        repo.store.materialize_incremental(day(5), ["risk"])
    with pytest.raises(VersionError, match=UNKNOWN):
        repo.encodings.rollback("risk")

    assert "stays online" in ours("-c", repo.path, "take-over", "risk")
    seen, write = [], FeastTable.write

    def read_then_write(*arguments):
        seen.append(served(repo))
        write(*arguments)

    with patch.object(FeastTable, "write", read_then_write):
        repo.materialize(day(5))
    assert set(seen) == {before}
    assert (served(repo), served(repo, "risk_v1")) == (5, 2)
    assert repo.encodings.live("risk").id == ("v4" if change == "a promotion" else "v3")
    assert repo.encodings.take_over("risk") is None


def test_format_1_is_guarded_too_and_goes_on_in_format_2(tmp_path):
    repo = Repo(shutil.copytree(FIXTURE, tmp_path / "repo"))
    names = [f"timed_v1:{f.name}" for f in repo.store.get_feature_view("timed_v1").features]
    asked = {"k": ["a", "b", None], "j": [1, 2, 3]}
    pinned = repo.online(asked, names)

    shutil.move(repo.path / "data/encodings", repo.path / "away")
    with pytest.raises(VersionError, match="does not know"):
        repo.store.materialize_incremental(day(99), ["timed"])
    shutil.move(repo.path / "away", repo.path / "data/encodings")

    repo.store.materialize_incremental(day(99), ["timed_v1"])
    assert repo.encodings.rollback("timed").id == "v1"
    assert repo.online(asked, [name.replace("_v1", "") for name in names]) == pinned
    assert repo.encodings.promote("timed", "v2").id == "v2"
    assert repo.encodings.gc("timed", keep=1).files == 0
    assert all(repo.encodings.verify(view).ok for view in ("timed", "timed_v1"))
    assert [change.version for change in repo.encodings.history("timed")] == ["v1", "v2"] * 2
    assert repo.online(asked, names) == pinned


def test_views_that_differ_only_in_their_ordinal_history_keep_their_own_values(repo):
    ordinal = {"statistics": {"c": Code("ordinal")}}
    repo.write({"k": ["b"], "y": [1]})
    repo.apply(name="old", **ordinal)
    repo.materialize(day(5))
    repo.write({"k": ["a", "b"], "y": [1, 1]})
    repo.apply(name="new", **ordinal)
    repo.materialize(day(5))
    found = repo.online({"k": ["a", "b"]}, ["old:k_c", "new:k_c"], full_feature_names=True)
    assert (found["old__k_c"], found["new__k_c"]) == ([2, 1], [1, 2])


@pytest.mark.parametrize("times", [2, 99])
def test_swapped_replies_are_never_used_or_cached(repo, times):
    keys = [f"c{n}" for n in range(400)]
    repo.write({"k": keys, "j": keys, "y": range(400), "event_timestamp": [day(0)] * 400})
    view = repo.apply(keys=["k", "j"], statistics={"m": Mean(0)})
    repo.materialize()
    read, left = FeastTable.read, iter(range(times))

    def swapped(table, names):
        rows = read(table, names)
        return rows[::-1] if len(rows) > 1 and next(left, None) is not None else rows

    asked = {"k": keys, "j": keys}
    with patch.object(FeastTable, "read", swapped):
        if times == 2:
            assert repo.online(asked, view)["k_m"] == list(range(400))
        else:
            with pytest.raises(VersionError, match="lost rows"):
                repo.online(asked, view)
    assert repo.online(asked, view)["j_m"] == list(range(400))


def test_no_row_is_larger_than_any_store_holds(repo):
    keys = [str(n) * (65_000 if n < 3 else 300) for n in range(300)]
    repo.write({"k": keys, "y": range(300), "event_timestamp": [day(0)] * 300})
    view = repo.apply(statistics={f"a_long_name_{n}": Mean(0) for n in range(900)})
    with patch.object(FeastTable, "write", autospec=True, side_effect=FeastTable.write) as write:
        repo.materialize()
    assert max(len(row) for call in write.call_args_list for row in call.args[1].values()) < 33_000
    assert repo.online({"k": keys[:9]}, view)["k_a_long_name_899"] == list(range(9))


def test_a_new_definition_goes_live_whatever_its_cutoff(repo, view):
    repo.write(ROWS | {"z": [5] * 10})
    target, scheme = Target("z", delay=timedelta(0)), Expanding(DAY, lag=3 * DAY)
    view = repo.apply(target=target, scheme=scheme, statistics={"m": Mean(0)})
    repo.materialize(day(4) + HOUR)
    assert (repo.encodings.live("risk").cutoff, repo.online({"k": ["a"]}, view)["k_m"]) == (
        day(1),
        [5],
    )


def test_under_cron_a_fitted_view_gets_a_version_only_from_new_labels(repo):
    def cron():
        repo.materialize(datetime.now(UTC) - timedelta(seconds=1))
        return repo.encodings.live("risk").id

    repo.write(ROWS)
    repo.apply(scheme=KFold("id"))
    assert [cron(), cron()] == ["v1", "v1"]
    repo.write(ROWS | {"y": [1] * 10})
    assert [cron(), cron()] == ["v2", "v2"]
    assert [repo.encodings.rollback("risk").id, cron()] == ["v1", "v1"]
    assert len(repo.encodings.versions("risk")) == 2


def test_stored_definitions_leave_out_defaults_and_unknown_nulls_are_passed_over(repo, view):
    (path,) = repo.path.rglob("risk/versions/v1.json")
    definition = json.loads(path.read_text())["definition"]
    assert definition == {
        "keys": [{"columns": ["k"]}],
        "target": {"column": "y", "delay": "PT0S"},
        "scheme": {"type": "Expanding", "every": "P1D"},
        "statistics": {"n": {"type": "Count"}},
    }

    def read(statistic):
        newer = definition | {"statistics": {"n": statistic}}
        document = {"format": 2, "definition": newer, "kinds": {}, "sections": []}
        return Contents.parse(json.dumps(document).encode(), "it").definition

    assert read({"type": "Count", "novelty": None}) == view.encoding
    for statistic in ({"type": "Count", "novelty": 3}, {"type": "Novelty"}):
        with pytest.raises(NewerFormat, match="Upgrade"):
            read(statistic)


def test_no_default_ever_changes():
    """Stored definitions leave them out, so a new default would change what they mean."""
    models = [*built_in().values(), Sigmoid, Target, Key, Expanding, KFold, LeaveOneOut, Ordered]
    defaults = {
        f"{model.__name__}.{name}": field.default
        for model in models
        for name, field in model.model_fields.items()
        if not field.is_required() and field.default and name != "type"
    }
    assert defaults == {
        "Mean.smoothing": 20,
        "Median.q": 0.5,
        "WoE.regularization": 1,
        "Sigmoid.midpoint": 20,
        "Sigmoid.width": 10,
        "KFold.folds": 5,
        "Ordered.permutations": 1,
    }
