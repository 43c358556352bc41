"""follow: the one long-running command."""

import logging
import signal
import threading
import time
from datetime import datetime, timedelta

import click

from feast_encodings.cli.repo import Repo


@click.command()
@click.argument("views", nargs=-1)
@click.option(
    "--commit-every",
    type=click.FloatRange(0, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How often to materialize.",
)
@click.option("--metrics-port", type=int, help="Serve each view's lag to Prometheus here.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True)
@click.pass_obj
def follow(
    repo: Repo,
    views: tuple[str, ...],
    commit_every: float,
    metrics_port: int | None,
    metrics_host: str,
) -> None:
    """Keep VIEWS, or all with a PushSource, online at their latest cutoff."""
    from prometheus_client import CollectorRegistry, Gauge, start_http_server

    stop, metrics = threading.Event(), CollectorRegistry()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    name, meaning = "feast_encodings_follow_lag_seconds", "Time since the cutoff that is online"
    lag, started = Gauge(name, meaning, ["view"], registry=metrics), set()
    if metrics_port:
        start_http_server(metrics_port, metrics_host, metrics)

    def published(view: str, cutoff: datetime) -> None:
        lag.labels(view).set_function(lambda: time.time() - cutoff.timestamp())
        if view not in started:
            started.add(view)
            click.echo(f"{view}: following, from {cutoff}.")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with repo.encodings() as encodings:
        follow_views = encodings.follow  # it runs after the progress bar is gone
    follow_views(
        *views, commit_every=timedelta(seconds=commit_every), stop=stop, published=published
    )
