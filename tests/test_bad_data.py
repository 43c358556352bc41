"""Bad data never goes live, and stale data says so."""

import math
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from feast import FileSource
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus

from feast_encodings import DefinitionError, DriftError, Expanding, KFold, Mean
from repos import HOUR, day, ours

FOLDER = FileSource(path="events", timestamp_field="event_timestamp")


def part(number, **changes):
    return pd.DataFrame({"id": [number], "k": "a", "y": 1.0, "event_timestamp": day(0)} | changes)


def keep_only(repo, count):
    for number in range(count, 10):
        (repo.path / f"events/{number}.parquet").unlink(missing_ok=True)


DAMAGE = {
    "empty": lambda repo: [repo.write(part(n)[:0], f"events/{n}") for n in range(10)],
    "null labels": lambda repo: [repo.write(part(n, y=math.nan), f"events/{n}") for n in range(10)],
    "lost partitions": lambda repo: keep_only(repo, 1),
    "just over half": lambda repo: keep_only(repo, 4),
}


def filled(repo, **options):
    for number in range(10):
        repo.write(part(number), f"events/{number}")
    view = repo.apply(source=FOLDER, **options)
    repo.materialize(day(1))
    return view


@pytest.mark.parametrize("options", [{}, {"scheme": KFold("id")}])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_version_that_lost_most_labels_is_held_back(repo, damage, options):
    view = filled(repo, **options)
    DAMAGE[damage](repo)
    for end in (1, 2):
        with pytest.raises(DriftError, match="held back.*v1 has 10.*--max-drift inf"):
            repo.materialize(day(end))
    assert "held back" in ours("-c", repo.path, "build", "risk", "--promote", code=1)
    assert repo.online({"k": ["a"]}, view)["k_mean"] == [1]
    ours("-c", repo.path, "promote", "risk", "v2", "--max-drift", "inf")
    assert repo.encodings.live("risk").id == "v2"


def test_half_the_labels_a_new_definition_and_an_older_version_go_live(repo):
    filled(repo)
    keep_only(repo, 5)
    repo.materialize(day(2))
    repo.apply(source=FOLDER, where="id = 0")
    repo.materialize(day(3))
    assert [repo.encodings.show("risk", v).rows.used for v in ("v2", None)] == [5, 1]
    repo.encodings.promote("risk", "v1")
    assert repo.encodings.rollback("risk").id == "v3"
    repo.apply(source=FOLDER, where="id < 0")
    with pytest.raises(DriftError, match="no labels"):
        repo.materialize(day(4))


def statuses(repo, view):
    response = repo.store.get_online_features([f"{view}:k_mean"], [{"k": "a"}, {"k": "new"}])
    assert response.to_dict()["k_mean"] == [1, 1]
    return {FieldStatus.Name(status) for status in response.proto.results[1].statuses}


@pytest.mark.parametrize(
    ("hours", "options", "status"),
    [
        (0, {}, "PRESENT"),
        (0.5, {}, "PRESENT"),
        (2, {}, "OUTSIDE_MAX_AGE"),
        (61, {"statistics": {"mean": Mean(half_life=3 * HOUR)}}, "OUTSIDE_MAX_AGE"),
        (0, {"scheme": Expanding(HOUR, lag=48 * HOUR)}, "PRESENT"),
        (61, {"ttl": 100 * HOUR}, "PRESENT"),
        (61, {"ttl": timedelta(0)}, "PRESENT"),
        (61, {"scheme": Expanding(None)}, "PRESENT"),
        (2, {"scheme": Expanding(None), "ttl": HOUR}, "OUTSIDE_MAX_AGE"),
        (61, {"scheme": KFold("id")}, "PRESENT"),
    ],
)
def test_values_that_missed_a_whole_refresh_say_so(repo, hours, options, status):
    repo.write(part(0))
    view = repo.apply(**{"scheme": Expanding(HOUR)} | options)
    repo.materialize(datetime.now(UTC) - hours * HOUR)
    repo.store.apply([view.pin("v1")])
    assert (statuses(repo, "risk"), statuses(repo, "risk_v1")) == ({status}, {"PRESENT"})
    output = ours("-c", repo.path, "status", "--check", code=int(status != "PRESENT"))
    assert ("expired" in output) == (status != "PRESENT")


def test_a_ttl_that_means_nothing_is_refused(repo):
    with pytest.raises(DefinitionError, match="never ages"):
        repo.view(scheme=KFold("id"), ttl=HOUR)
    with pytest.raises(DefinitionError, match="Pass a timedelta"):
        repo.view(ttl=60)
