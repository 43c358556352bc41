"""A CSV file, as users save it, reads as the clean one does, or names what is ambiguous."""

import csv
import json
import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Int64
from pyarrow import fs

from feast_encodings import Count, CsvSource, DataError, Mean, Target
from feast_encodings.labels.timestamps import read_times
from feast_encodings.sources.csv import table as csv_source
from feast_encodings.sources.csv.columns import Roles
from feast_encodings.sources.csv.options import SourceOptions
from feast_encodings.sources.files import find_files
from repos import Repo, assert_close, day, ours
from sales import NAMED, text, values

FORMS = {
    "tsv.gz": text("rows [1].tsv.gz", sep="\t"),
    "decimal commas": text(sep=";", decimal=",", options={"decimal_separator": ","}),
    "bom and crlf": text(edit=lambda t: "\ufeff" + t, lineterminator="\r\n"),
    "empty rows": text(edit=lambda t: t.replace("\n", "\n\n", 3) + ",,,,,\n,,,,,\n"),
    "title": text(edit=lambda t: "Sales in 2020\n\n" + t),
    "padded title": text(edit=lambda t: "Sales in 2020,,,,,\n,,,,,\n" + t, options={"skip": 2}),
    "warehouse": text(
        date_format="%Y-%m-%d %H:%M:%S.000 +0000",
        edit=lambda t: t.replace("zip", "ZIP").replace(",", ", ").replace("\n", "\r\n  \n", 3),
    ),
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
        ("a,1,2020-01-01\nb,1,2020-01-01\n", "none of the columns.*reads ..a"),
        ("k;y;at\na;1,5;2020-01-01\na;7;2020-01-02\n", "'1,5'.*decimal_separator"),
        ("k,y,at\na,1,20-01-13\na,0,20-01-14\n", "ambiguous.*timestampformat"),
        ("k,y,at\na,1,2020-01-01\na,NA,2020-01-02\n", "'y'.*not all numbers.*nullstr"),
        (
            'k,y,at\na,"1,234",2020-01-01\na,"1,5",2020-01-02\n',
            "not all numbers.*decimal_separator",
        ),
        ("k;y;at\na;1,234;2020-01-01\na;7;2020-01-02\n", "not all numbers.*decimal_separator"),
        (
            "k,y,at\n\xe9,1,2020-01-01\n",
            r"not UTF-8.*CsvSource\(..., options={'encoding': 'cp1252'}",
        ),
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


ROLES = Roles(keys=["k"], times=["at"], numbers=["y"])
CLEAN = "k,y,at\n007,1.5,2024-01-01 10:00:00\nDen Haag,,2024-01-13 10:00:00\n,0,\n"
CLEAN_ROWS = {
    "k": ["007", "Den Haag", None],
    "y": [1.5, None, 0],
    "at": [datetime(2024, 1, 1, 10), datetime(2024, 1, 13, 10), None],
}
BODY = CLEAN.partition("\n")[2]


def source_of(folder, *contents, roles=ROLES, **options):
    for number, content in enumerate(contents):
        written = content if isinstance(content, bytes) else content.encode()
        (folder / f"{number}.csv").write_bytes(written)
    files = find_files("rows", fs.LocalFileSystem(), str(folder))
    return csv_source.CsvFiles("rows", "at", files, {}, SourceOptions(options), roles)


def table_of(source):
    return pa.concat_tables(t for p in source.pieces for t in p.batches(source.schema.names))


def read(folder, *contents, **options):
    """The columns as lists, with times as naive UTC."""
    table = table_of(source_of(folder, *contents, **options))
    naive = [
        f.with_type(pa.timestamp(f.type.unit)) if pa.types.is_timestamp(f.type) else f
        for f in table.schema
    ]
    return table.cast(pa.schema(naive)).to_pydict()


SAME = {
    "UTC": (CLEAN.replace(":00:00", ":00:00 UTC"), {}),
    "+0000": (CLEAN.replace(":00:00", ":00:00.000 +0000"), {}),
    "-0800": (CLEAN.replace("10:00:00", "02:00:00.000 -0800"), {}),
    "no seconds": (
        CLEAN.replace("2024-01-01", "1/1/2024")
        .replace("2024-01-13", "1/13/2024")
        .replace(":00:00", ":00"),
        {},
    ),
    "capitals": ("K,Y,At\n" + BODY, {}),
    "spaces": (CLEAN.replace(",", ", "), {}),
    "spaces, key last": (
        "y, at, k\n1.5, 2024-01-01 10:00, 007\n, 2024-01-13 10:00, Den Haag\n0, , \n",
        {},
    ),
    "spaces and quotes": (
        '"y", "k", "at"\n1.5, "007", "2024-01-01 10:00"\n'
        ', "Den Haag", "2024-01-13 10:00"\n0, "", \n',
        {},
    ),
    "spaces in the header only": ("k, y, at\n" + BODY, {}),
    "crlf, then lf": (CLEAN.replace("\n", "\r\n", 2), {}),
    "lf, cr and crlf": (CLEAN.replace("at\n", "at\r").replace("0,\n", "0,\r\n"), {}),
    "lines of spaces": ("  \n" + CLEAN.replace("\n", "\n \t \n"), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "a title with a column's name": ("Y\n\n" + CLEAN, {}),
    "a title with quotes": ('"Sales\n2024"\r\n5" disks; all\n' + CLEAN, {}),
    "a padded title": ("Sales,,\n,,\n" + CLEAN, {}),
    "comments above": ("# made today\n# by me\n" + CLEAN, {}),
    "comments": (CLEAN + "# the end\n", {"comment": "#"}),
    "pipes": (CLEAN.replace(",", "|"), {}),
    "sep": (CLEAN.replace(",", "::"), {"sep": "::"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "names": (BODY, {"names": ["k", "y", "at"], "header": False}),
    "names and semicolons": (BODY.replace(",", ";"), {"names": ["k", "y", "at"]}),
    "other names": ("a,b,c\n" + BODY, {"names": ["k", "y", "at"], "header": True}),
    "types": (CLEAN, {"types": {"y": "DECIMAL(4,1)", "at": "TIMESTAMP"}}),
    "columns": (CLEAN, {"columns": {"k": "VARCHAR", "y": "FLOAT", "at": "TIMESTAMP"}}),
    "nullstr": (CLEAN.replace(",,", ",NA,"), {"nullstr": ["NA", ""]}),
    "null_padding": (CLEAN.replace("0,\n", "0\n"), {"null_padding": True}),
    "ignore_errors": (CLEAN + "a,1,2024-01-01,more\n", {"ignore_errors": True}),
}


@pytest.mark.parametrize("form", SAME)
def test_reads_as_the_clean_file(tmp_path, form):
    content, options = SAME[form]
    assert read(tmp_path, content, **options) == CLEAN_ROWS


@pytest.mark.parametrize(
    "keys",
    [
        ["'s-Hertogenbosch", *["Delft"] * 1000, "Cantu'"],
        ["#1", "a", "#2", "b # c"],
        ["a\\", 'b\\"c', "d,e\\", "f"],
        ['5" disk', "a", '"b"', "c\n\n  \nd"],
        [" a", "a", "a ", "A", "  "],
        ["a;b;c;d", "e|f|g|h", "i\tj\tk\tl"],
        ["k", "y", "at"],
    ],
    ids=lambda keys: keys[0],
)
@pytest.mark.parametrize("columns", [["k", "y", "at"], ["at", "y", "k"]])
def test_what_pandas_writes_loses_no_row(tmp_path, keys, columns):
    frame = pd.DataFrame({"k": keys, "y": 1, "at": "2024-01-01"})[columns]
    assert read(tmp_path, frame.to_csv(index=False))["k"] == keys


def test_inch_marks_are_no_quotes(tmp_path):
    content = 'Disks of 5"\nk,y,at\na,1,2024-01-01\n3" disk,1,2024-01-01\n5" disk,1,2024-01-01\n'
    assert read(tmp_path, content)["k"] == ["a", '3" disk', '5" disk']


def test_names_that_differ_in_case_only(tmp_path):
    assert read(tmp_path, "K,k,y,at\na,b,1,2024-01-01\n")["k"] == ["b"]


def test_files_share_names_and_types(tmp_path):
    found = read(
        tmp_path,
        "k,y,at,Size\n7,1,2024-01-01,1\n",
        "K;Y;AT;size\n007;0.5;13/01/2024;2.5\n",
        "k,y,at,SIZE\n",
    )
    times = [datetime(2024, 1, 1), datetime(2024, 1, 13)]
    assert found == {"k": ["7", "007"], "y": [1, 0.5], "at": times, "Size": [1, 2.5]}


def test_times_are_not_narrowed(tmp_path):
    times = ["2024-01-01 10:00:00.000000001", "9999-12-31", "infinity"]
    for count in (1, 2, 3):
        content = "k,y,at\n" + "".join(f"a,1,{time}\n" for time in times[:count])
        found = read_times("at", table_of(source_of(tmp_path, content))["at"])[0]
        assert list(found) == list(read_times("at", pa.array(times[:count]))[0])


def test_other_columns_keep_their_values(tmp_path):
    columns = {
        "amount": (["12.50", "3"], [12.5, 3.0]),
        "count": (["9007199254740993", ""], [9007199254740993, None]),
        "flag": (["True", "false"], [True, False]),
        "day": (["2024-01-01", "9999-12-31"], [date(2024, 1, 1), date.max]),
        "naive": (
            ["2024-01-01T10:00", "2024-01-02"],
            [datetime(2024, 1, 1, 10), datetime(2024, 1, 2)],
        ),
        "zoned": (["2024-01-01 11:00:00 +0100", ""], [datetime(2024, 1, 1, 10, tzinfo=UTC), None]),
        "fine": (
            ["2024-01-01 10:00:00.000000001", ""],
            [pd.Timestamp("2024-01-01 10:00:00.000000001"), None],
        ),
    }
    texts = {
        "id": ["12345678901234567890", "1"],
        "zip": ["007", "7"],
        "phone": ["+31201234567", "1"],
        "country": ["NO", "no"],
        "ambiguous": ["01/02/2024", "03/04/2024"],
        "zero": ["0000-00-00", "2024-01-01"],
    }
    frame = pd.DataFrame({name: each[0] for name, each in columns.items()} | texts)
    content = frame.assign(k="a").to_csv(index=False)
    found = table_of(source_of(tmp_path, content, roles=Roles(["k"]))).drop_columns("k")
    assert found.to_pydict() == {name: each[1] for name, each in columns.items()} | texts


def test_a_late_value_counts_for_the_type(tmp_path):
    content = "k,y,at,n\n" + "7,1,01/02/2024,1\n" * 30_000 + "007,0.5,13/02/2024,1.5\n"
    found = {name: [each[0], each[-1]] for name, each in read(tmp_path, content).items()}
    times = [datetime(2024, 2, 1), datetime(2024, 2, 13)]
    assert found == {"k": ["7", "007"], "y": [1, 0.5], "at": times, "n": [1, 1.5]}


def test_marks_in_numbers(tmp_path):
    content = "k;y;at;n;day\n1.000;1.234,5;2024-01-01;1.000;13.02.2024\n"
    found = read(tmp_path, content, decimal_separator=",", thousands=".")
    assert [found[name][0] for name in ("k", "y", "n", "day")] == [
        "1.000",
        Decimal("1234.5"),
        1000,
        datetime(2024, 2, 13),
    ]


@pytest.mark.parametrize("title", ["", "Sales\r\n\r\n"])
@pytest.mark.parametrize("before", [0, 3, 30_000])
@pytest.mark.parametrize(
    ("line", "fault"),
    [("b,1", "short"), ("b,1,2024-01-01,x", "long"), ('"b,1,2024-01-01', "quote")],
)
def test_a_line_that_is_no_row_is_named(tmp_path, title, before, line, fault):
    row = "a,1,2024-01-01\r\n"
    content = f"{title}k,y,at\r\n{row * before}{line}\r\n{row}"
    number = title.count("\n") + before + 2
    with pytest.raises(DataError, match=f"line {number} of .*0.csv.*b,1.*{fault}.*CsvSource"):
        read(tmp_path, content)


def test_rows_above_the_header_are_no_title(tmp_path):
    with pytest.raises(DataError, match="line 1 .* looks like a row.*'skip': 1"):
        read(tmp_path, "a,1,2024-01-01\n" + CLEAN)
    assert read(tmp_path, "a,1,2024-01-01\n" + CLEAN, skip=1) == CLEAN_ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        (CLEAN, {"delimeter": ";"}, "delimeter"),
        (CLEAN, {"types": {"k": "INTEGER"}}, "line 3.*Den Haag"),
        (CLEAN.encode("utf-16-le"), {}, "encoding"),
    ],
)
def test_files_and_options_that_cannot_work(tmp_path, content, options, message):
    with pytest.raises(DataError, match=f"(?s){message}"):
        read(tmp_path, content, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_that_is_recommended_works(tmp_path, encoding):
    key = "\N{EURO SIGN} caf\xe9\N{RIGHT SINGLE QUOTATION MARK}s"
    content = ("k,y,at\n" + "a,1,2024-01-01\n" * 5000 + f"{key},1,2024-01-01\n").encode(encoding)
    with pytest.raises(DataError, match=f"options={{'encoding': '{encoding}'}}"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding=encoding)["k"][-1] == key


def test_a_file_replaced_after_its_inspection_fails(tmp_path):
    source = source_of(tmp_path, "k,y,at\n7,1,2024-01-01\n")
    assert source.schema.field("k").type == pa.int64()
    (tmp_path / "new").write_text("k,y,at\n007,1,2024-01-01\n")
    os.replace(tmp_path / "new", tmp_path / "0.csv")
    with pytest.raises(DataError, match="changed while it was being read"):
        table_of(source)


def test_only_new_files_are_inspected(repo):
    (folder := repo.path / "rows").mkdir()

    def build_after_writing(name, rows):
        """The files that a build opens, with nothing kept in memory, and its labels."""
        (folder / name).write_text("k,y,at\n" + f"{name}{rows},1,2020-01-01\n" * rows)
        text = csv_source.CsvText
        with patch.object(text, "_decoded", autospec=True, side_effect=text._decoded) as opened:
            used = Repo(repo.path).encodings.build("risk").rows.used
        return {call.args[0].file.name for call in opened.call_args_list}, used

    (folder / "a.csv").write_text("k,y,at\na,1,2020-01-01\n")
    repo.apply(source=FileSource(path="rows", **NAMED))
    assert build_after_writing("b.csv", 2) == ({"a.csv", "b.csv"}, 3)
    assert build_after_writing("_other", 0) == (set(), 3)
    assert build_after_writing("c.csv", 1) == ({"c.csv"}, 4)
    assert build_after_writing("c.csv", 2) == ({"c.csv"}, 5)
    notes = repo.path / "data/encodings/shop/risk/notes.json"
    assert len(json.loads(notes.read_text())) == 3
    notes.write_text("[damaged")
    assert build_after_writing("c.csv", 3)[1] == 6
    notes.unlink()
    notes.mkdir()  # it can now be neither read nor written
    assert build_after_writing("c.csv", 4)[1] == 7


def test_where_sees_numbers_and_times(repo):
    (repo.path / "rows.csv").write_text(
        "k,y,at,Amount,since\na,1,2020-01-01,9.50,13/01/2019\na,1,2020-01-02,12.50,13/01/2019\n"
        "a,1,2020-01-03,100,01/02/2018\n"
    )
    where = "amount > 10 AND since >= DATE '2019-01-01'"
    repo.apply(source=FileSource(path="rows.csv", **NAMED), where=where)
    assert repo.encodings.build("risk").rows.used == 1


@pytest.fixture
def towns(repo, monkeypatch):
    """A live view of 1,002 labels from a CSV file, which also serves as entities and traffic."""
    monkeypatch.chdir(repo.path)
    keys = ["'s-Hertogenbosch", *["Delft"] * 1000, "Cant\xf9'"]
    rows = pd.DataFrame({"k": keys, "y": 1, "amount": "12.50", "at": "2020-01-01T10:00:00Z"})
    rows.assign(event_timestamp="2020-02-01 00:00:00 UTC").to_csv("rows.csv", index=False)
    repo.apply(source=FileSource(path="rows.csv", **NAMED), statistics={"n": Count()})
    repo.materialize()
    return keys


def test_a_training_set_from_csv(repo, towns):
    ours("training-set", "risk", "-e", "rows.csv", "-o", "out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert found["k"] == towns
    assert found["k_n"] == [1, *[1000] * 1000, 1]
    assert set(found["amount"]) == {12.5}
    assert set(found["at"]) == {day(0) + timedelta(hours=10)}
    assert set(found["event_timestamp"]) == {day(31)}


def test_commands_and_methods_take_the_options_that_they_recommend(repo, towns):
    pd.read_csv("rows.csv").to_csv("new.csv", index=False, encoding="cp1252")
    training, drift = "training-set risk -e new.csv -o out.parquet", "drift risk --data new.csv"
    remedy = "--csv-option encoding=cp1252"
    for command in (training, drift):
        assert remedy in ours(*command.split(), code=2)
        ours(*command.split(), *remedy.split())
    assert list(pd.read_parquet("out.parquet").k) == towns
    for call in (
        lambda **how: repo.encodings.training_set(["risk"], "new.csv", "more.parquet", **how),
        lambda **how: repo.encodings.drift("risk", "new.csv", **how),
    ):
        with pytest.raises(DataError, match="csv_options={'encoding': 'cp1252'}"):
            call()
        assert call(csv_options={"encoding": "cp1252"})
    (repo.path / "new.csv").write_text("Title,1\nDelft;0,50\nDelft;NA\n")
    options = [
        "skip=1",
        'names=["k", "y"]',
        "header=false",
        "delim=;",
        "decimal_separator=,",
        "nullstr=NA",
    ]
    flags = [word for option in options for word in ("--csv-option", option)]
    found = ours(*drift.split(), *flags, "--json")
    assert (found["rows"], found["priors"]) == ([1002, 2], [[1], [0.5]])


def test_the_keys_of_every_requested_view_are_guarded(repo):
    codes = ["1.10", "1.1"]
    repo.write({"k": codes, "y": [1, 0]})
    repo.write({"shop": codes, "staff": [3, 4]}, "shops")
    view = repo.view(statistics={"m": Mean(0)}, target=Target("y", delay=timedelta(0)))
    shops = FeatureView(
        name="shops",
        entities=[shop := Entity(name="shop", value_type=ValueType.STRING)],
        schema=[Field(name="staff", dtype=Int64)],
        source=FileSource(path="shops.parquet", timestamp_field="event_timestamp"),
    )
    mapped = view.with_join_key_map({"k": "origin"})
    repo.store.apply([shop, view, shops, FeatureService(name="both", features=[mapped, shops])])
    rows = pd.DataFrame({"origin": codes, "shop": codes, "k": codes, "event_timestamp": day(9)})
    rows.to_csv(repo.path / "rows.csv", index=False, quoting=csv.QUOTE_ALL)
    repo.encodings.training_set(["both"], repo.path / "rows.csv", repo.path / "out.parquet")
    found = pq.read_table(repo.path / "out.parquet").drop_columns("event_timestamp").to_pydict()
    assert found == {"origin": codes, "shop": codes, "k": [1.1] * 2, "k_m": [1, 0], "staff": [3, 4]}
