"""Our series among the Prometheus metrics of `feast serve --metrics`."""

import time
from functools import cache
from typing import Any

from feast_encodings.serving.reader import Answer


@cache
def _series() -> tuple[Any, Any, Any, Any]:
    # Imported late: Feast must first have told the client where worker processes share values.
    from prometheus_client import Counter, Gauge

    return (
        Gauge(
            "feast_encodings_version_age_seconds",
            "Time since the served version's cutoff, at the last read",
            ["view"],
            multiprocess_mode="mostrecent",
        ),
        Counter("feast_encodings_lookups", "Keys looked up", ["view", "key"]),
        Counter("feast_encodings_unseen", "Keys that the version has never seen", ["view", "key"]),
        Gauge(
            "feast_encodings_unseen_rate",
            "Their share of the last request",
            ["view", "key"],
            multiprocess_mode="mostrecent",
        ),
    )


def record(view: str, answer: Answer) -> None:
    age, lookups, unseen, rate = _series()
    age.labels(view).set(time.time() - answer.cutoff.timestamp())
    for columns, (missed, asked) in answer.unseen().items():
        labels = view, "_".join(columns)
        lookups.labels(*labels).inc(asked)
        unseen.labels(*labels).inc(missed)
        rate.labels(*labels).set(missed / max(asked, 1))
