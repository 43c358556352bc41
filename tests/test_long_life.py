"""A view's thousandth hour costs what its first did."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from feast import FileSource

from feast_encodings import Count, Expanding
from feast_encodings.versions import ledger
from feast_encodings.versions.folder import Folder
from repos import HOUR, START, day

FOLDER = FileSource(path="events", timestamp_field="event_timestamp")


@contextmanager
def costs():
    """Requests to the artifact folder, the names that they list, and source footers read."""
    found, names = Counter(), Folder.names

    def counted(name, function):
        def call(*arguments, **options):
            found[name] += 1
            return function(*arguments, **options)

        return call

    def listed(folder):
        found.update(requests=1, names=len(result := names(folder)))
        return result

    methods = {name: counted("requests", getattr(Folder, name)) for name in ("read", "has", "_put")}
    with (
        patch.multiple(Folder, names=listed, **methods),
        patch.object(pq, "read_metadata", counted("footers", pq.read_metadata)),
    ):
        yield found


@pytest.mark.slow
def test_with_a_new_file_each_hour_nothing_grows_but_the_labels(repo):
    spent, sizes = {}, {}
    for hour in range(100):
        repo.write(
            {"k": ["a"], "y": [1], "event_timestamp": [START + hour * HOUR]}, f"events/{hour}"
        )
        if not hour:
            view = repo.apply(source=FOLDER, scheme=Expanding(HOUR), statistics={"n": Count()})
        if hour == 60:
            (repo.path / "events/3.parquet").unlink()
        with costs() as spent[hour]:
            repo.materialize(START + (hour + 1) * HOUR)
            repo.encodings.status("risk")
        sizes[hour] = sum(p.stat().st_size for p in (repo.path / "data/encodings").rglob("*.*"))
    assert spent[98]["requests"] < 1.2 * spent[24]["requests"]
    assert (spent[98]["names"], spent[98]["footers"]) == (spent[24]["names"], 2)
    assert sizes[99] < 2.3 * sizes[49]
    assert repo.online({"k": ["a"]}, view)["k_n"] == [99]
    repo.encodings.gc("risk", keep=1)
    repo.store.apply([pin := view.pin("v99")])
    assert repo.offline({"k": ["a"], "event_timestamp": START + 50 * HOUR}, pin).k_n[0] == 49
    assert repo.encodings.verify("risk").ok


def test_gc_trims_the_ledger_and_keeps_its_history_and_rollbacks(repo):
    repo.write({"k": ["a"] * 9, "y": [1] * 9})
    view = repo.apply(statistics={"n": Count()})
    for end in range(1, 9):
        repo.materialize(day(end))
        with patch.object(ledger, "ENTRIES_KEPT", 4):
            repo.encodings.gc("risk")
    assert len(list(repo.path.rglob("ledger/*.json"))) == 4
    assert [c.version for c in repo.encodings.history("risk")] == [f"v{n}" for n in range(1, 9)]
    for count in range(7, 0, -1):
        repo.encodings.rollback("risk")
        assert repo.online({"k": ["a"]}, view)["k_n"] == [count]
