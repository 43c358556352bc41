"""What a person at a prompt meets: short calls, short results, help and type checks."""

import inspect
import pydoc
import re
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from feast import FileSource

import feast_encodings
from feast_encodings import (
    HORIZONS,
    DefinitionError,
    Expanding,
    Key,
    KFold,
    Mean,
    RequestError,
    Target,
    definitions,
)
from feast_encodings.lifecycle import progress
from feast_encodings.plugin import encodings
from repos import DAY, HOUR, day, either_memory, run
from test_analysis import events

ROOT = Path(__file__).parent.parent


@either_memory
def test_with_no_entity_frame_the_rows_are_the_sources_own(repo, memory):
    rows = repo.write(
        {"k": [*"abab", None, "a"], "n": range(6), "y": [1, 0, 1, 1, 0, None], "z": [0] * 6}
    )
    views = [repo.apply(keys=["k", Key("n", bins=[2])], statistics=HORIZONS)]
    views.append(
        repo.apply(name="folds", target="y", scheme=KFold("id"), statistics={"oof": Mean()})
    )
    repo.materialize()
    references = [reference for view in views for reference in view.references]
    retrieve = repo.store.get_historical_features
    with memory():
        found = retrieve(features=references, start_date=day(1), end_date=day(4)).to_df()
        assert retrieve(features=references).to_arrow().num_rows == 6
    assert list(found)[:5] == ["event_timestamp", "k", "n", "id", "y"]
    expected = repo.offline(rows[1:5], references)[list(found)]
    pd.testing.assert_frame_equal(
        found.drop(columns="k"), expected.drop(columns="k"), check_dtype=False
    )
    assert found.k[:3].tolist() == list("bab")


def test_with_no_entity_frame_there_must_be_one_source(repo):
    for name in ("events", "other"):
        repo.write({"k": ["a"], "y": [1]}, name)
    source = FileSource(path="other.parquet", timestamp_field="event_timestamp")
    references = repo.apply().references + repo.apply(name="two", source=source).references
    with pytest.raises(RequestError, match="these have several"):
        repo.store.get_historical_features(features=references, full_feature_names=True)


def test_every_result_is_short_and_a_table(repo):
    rows = repo.write(events(500).assign(k=lambda rows: "<b>" + rows.k.astype(str)))
    view, ours = repo.apply(keys=["k", "noise"], statistics=HORIZONS), repo.encodings
    for end in (20, 40):
        repo.materialize(day(end))
    calls = ("live", "versions", "status", "history", "verify", "gc", "audit", "tune", "rank")
    results = [getattr(ours, name)(view) for name in calls]
    results += [
        ours.explain(view, {"k": "<b>1"}),
        ours.diff(view, "v1", "v2"),
        ours.drift(view, rows),
    ]
    for result in [*results, ours.suggest(view, seconds=0.1)]:
        assert len(repr(result)) < 900, type(result)
        assert len(result.to_df()) > 0
        assert "<table" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
    assert list(results[7].to_df())[:3] == ["key", "smoothing", "half_life"]
    assert len(repr(view)) < 300


def test_long_calls_show_progress_and_short_ones_do_not(repo, capsys):
    repo.write(events(500))
    view = repo.apply()
    repo.encodings.live(view)
    assert capsys.readouterr().err == ""
    with patch.object(encodings, "bar", lambda: progress.bar(after=0)):
        repo.encodings.rank(view)
    assert "Searching horizons" in capsys.readouterr().err


CLASSES = [name for name in definitions.__all__ if name != "HORIZONS"]


@pytest.mark.parametrize(
    "name", [*CLASSES, "EncodingView", "Encodings", "CsvSource", "DuckDBSource"]
)
def test_help_has_every_parameter_and_an_example(name):
    public = getattr(feast_encodings, name)
    parameters = inspect.signature(public).parameters.keys() - {"common"}
    assert "args" not in parameters
    described = re.findall(r"\w+", " ".join(re.findall(r"^ {4,8}([\w, ]+):", public.__doc__, re.M)))
    assert parameters - {"q"} <= set(described)
    assert re.search(">>>|Example:", public.__doc__)
    assert name in dir(feast_encodings)
    assert name not in CLASSES or len(pydoc.render_doc(public).splitlines()) < 100


def test_durations_are_text_everywhere(repo):
    assert Expanding("1h", "90 s", latency="1h30m") == Expanding(
        HOUR, timedelta(seconds=90), latency=1.5 * HOUR
    )
    assert (Mean(half_life="7d").half_life, Target("y", delay="2 weeks").delay) == (
        7 * DAY,
        14 * DAY,
    )
    assert repo.view(ttl="0.5d").declaration.ttl == 12 * HOUR
    for make in (lambda: Expanding("soon"), lambda: Mean(window="1mo"), lambda: repo.view(ttl=5)):
        with pytest.raises(DefinitionError):
            make()


def test_a_target_may_be_its_column(repo):
    given, spelt = (repo.view(target=each, scheme=KFold("id")) for each in ("y", Target("y")))
    assert given.encoding == spelt.encoding


@pytest.mark.slow
def test_a_type_checker_takes_the_docs_and_catches_a_misspelt_import(tmp_path):
    """The docs' examples use names that their prose introduces, so those may be undefined."""
    pages = [ROOT / "README.md", *(p for p in ROOT.glob("docs/*.md") if p.stem != "contributing")]
    start = "from datetime import *\nfrom feast import *\nfrom feast_encodings import *\n"
    for page in pages:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        (tmp_path / f"page_{page.stem}.py").write_text(start + "\n".join(blocks))
    forms = 'Key("city", parent="state"), Target("y", classes=[1, 2]), Mean(5, half_life="3h")'
    (tmp_path / "forms.py").write_text(f'{start}{forms}, Expanding("1h"), KFold("id", 3)')
    (tmp_path / "wrong.py").write_text(
        "from feast_encodings import Mean, Meen\nMean(halflife='1h')"
    )
    options = (
        "--ignore-missing-imports",
        "--disable-error-code=name-defined",
        "--disable-error-code=no-redef",
    )
    found = run(sys.executable, "-m", "mypy", *options, ".", cwd=tmp_path, check=False).stdout
    assert re.findall(r"^(\S+) error", found, re.M) == ["wrong.py:1:", "wrong.py:2:"], found
