"""The report, in a real browser."""

import os
import re
import shutil

import pytest

from feast_encodings import KFold, Target
from repos import day, ours, run
from test_analysis import events

HOSTILE = [
    "<script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "$\\frac{$",
    "_x",
    None,
]


def written(repo, rows, **options):
    repo.write(rows)
    repo.apply(**options)
    for end in (10, 40):
        repo.materialize(day(end))
    page = repo.path / "report.html"
    assert ours("-c", repo.path, "report", "risk", "-o", page, "--json") == {"path": str(page)}
    return page


def test_it_stands_alone_and_category_text_stays_text(repo, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    page = written(repo, events(categories=5).assign(k=lambda rows: [HOSTILE[k] for k in rows.k]))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}/profile",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = run(browser, *flags, "--dump-dom", page.as_uri()).stdout
    assert "<title>risk: encoding report</title>" in dom
    assert "<script" not in dom
    assert "&lt;script&gt;" in dom or "&lt;img" in dom
    assert re.findall(r'<img [^>]*src="([^;"]*)', dom) == ["data:image/png"] * 4
    for part in ("label flips", "information value", "Tuned definition", "Drift from v1 to v2"):
        assert part in dom


def test_its_size_does_not_grow_with_the_categories(repo):
    rows = events(60_000, 50_000).assign(y=lambda rows: rows.k % 3)
    page = written(repo, rows, scheme=KFold("id"), target=Target("y", classes=[0, 1, 2]))
    assert page.stat().st_size < 300_000
