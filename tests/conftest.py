import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from repos import Repo
from sales import expected  # noqa: F401
from servers import clickhouse, deployed, postgres, redis, s3, trino  # noqa: F401
from stores import cluster, dynamodb, mysql, sentinel  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    max_examples=6,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test by the servers that it asks for."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        needs = {*getattr(item, "fixturenames", ()), parameters.get("deployed")}
        if needs & {"mysql", "postgres", "redis", "s3"}:
            item.add_marker("server")
        if needs & {"clickhouse", "trino"}:
            item.add_marker("warehouse")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a missing server or program is a failure."""
    report = yield
    if (
        os.environ.get("REQUIRE_SERVERS")
        and report.skipped
        and "not installed" in str(report.longrepr)
    ):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report
