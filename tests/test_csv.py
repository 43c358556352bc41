"""A CSV file, as users save it, reads as the clean one does, or names what is ambiguous."""

import pandas as pd
import pytest
from feast import FileSource

from feast_encodings import (
    Count,
    CsvSource,
    DataError,
)
from repos import assert_close, day
from sales import NAMED, text, values

FORMS = {
    "tsv.gz": text("rows [1].tsv.gz", sep="\t"),
    "decimal commas": text(sep=";", decimal=",", options={"decimal_separator": ","}),
    "bom and crlf": text(edit=lambda t: "\ufeff" + t, lineterminator="\r\n"),
    "empty rows": text(edit=lambda t: t.replace("\n", "\n\n", 3) + ",,,,,\n,,,,,\n"),
    "title": text(edit=lambda t: "Sales in 2020\n\n" + t),
    "padded title": text(edit=lambda t: "Sales in 2020,,,,,\n,,,,,\n" + t, options={"skip": 2}),
    "dots": text(date_format="%d.%m.%Y %H:%M:%S"),
    "year first": text(date_format="%Y/%m/%d %H:%M:%S"),
    "day first": text(date_format="%d/%m/%Y %H:%M:%S"),
    "month first": text(date_format="%m-%d-%Y %I:%M:%S %p"),
    "named months": text(
        date_format="%b %d %Y %H:%M", options={"timestampformat": "%b %d %Y %H:%M"}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms(repo, expected, form):
    assert_close(values(repo, FORMS[form](repo.path)), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k,y,at\na,1,01/02/2020\na,0,03/04/2020\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,1.2.2020 10:00:00\na,0,3.4.2020 10:00:00\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,13/02/2020\na,0,02/13/2020\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,13 Jan 2020\n", "unknown.*timestampformat"),
        ("Sales,,\n,,\nk,y,at\na,1,2020-01-01\n", "reads ..Sales.*title.*skip"),
        ("K,Y,AT\na,1,2020-01-01\n", "reads ..K.*capitals"),
        ("k;y;at\na;1,5;2020-01-01\na;7;2020-01-02\n", "'1,5'.*decimal_separator"),
        ("k,y,at\na,1,20-01-13\na,0,20-01-14\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,2020-01-01\na,NA,2020-01-02\n", "'y'.*not all numbers.*nullstr"),
        (
            'k,y,at\na,"1,234",2020-01-01\na,"1,5",2020-01-02\n',
            "not all numbers.*decimal_separator",
        ),
        ("k;y;at\na;1,234;2020-01-01\na;7;2020-01-02\n", "not all numbers.*decimal_separator"),
        ("k,y,at\n\xe9,1,2020-01-01\n", "cannot be read as CSV.*encoding"),
    ],
)
def test_csv_that_needs_an_option_says_which(repo, content, message):
    (repo.path / "rows.csv").write_bytes(content.encode("latin-1"))
    with pytest.raises(DataError, match=f"(?s)'risk'.*{message}"):
        repo.apply(source=FileSource(path="rows.csv", **NAMED))


def test_csv_keys_are_never_retyped(repo):
    columns = {
        "a": ["007", "7"],
        "b": ["1.10", "1.1"],
        "c": ["NO", "no"],
        "d": [str(2**70), str(2**70 + 1)],
        "e": ["7.0", ""],
    }
    pd.DataFrame({**columns, "y": 1, "at": "01/02/2020"}).to_csv(
        repo.path / "rows.csv", index=False
    )
    source = CsvSource(path="rows.csv", options={"dateformat": "%d/%m/%Y"}, **NAMED)
    view = repo.apply(source=source, keys=list(columns), statistics={"n": Count()})
    rows = pd.DataFrame(columns | {"e": [7, None]})
    for when, count in ((day(31), 0), (day(32), 1)):
        assert set(
            repo.offline(rows.assign(event_timestamp=when), view).filter(like="_n").stack()
        ) == {count}
