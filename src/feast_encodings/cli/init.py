"""init: a small repo to start from."""

from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import click

from feast_encodings.cli.output import json_option, print_json
from feast_encodings.errors import RequestError


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@json_option
def init(directory: Path, as_json: bool) -> None:
    """Write a small feature repo with generated payments to DIRECTORY."""
    if directory.exists() and any(directory.iterdir()):
        raise RequestError(f"{directory} is not empty. Name a new or empty directory.")
    (directory / "data").mkdir(parents=True)
    for name in ("feature_store.yaml", "features.py"):
        (directory / name).write_bytes((files(__package__) / "starter" / name).read_bytes())
    _write_payments(directory / "data" / "payments.parquet")
    if as_json:
        print_json({"path": directory.absolute()})
        return
    click.echo(
        f"Wrote {directory}. In it, run:\n\n"
        "  feast apply\n"
        f"  feast materialize-incremental {datetime.now(UTC):%Y-%m-%dT%H:%M:%S}\n"
        "  feast-encodings versions fraud_risk"
    )


def _write_payments(path: Path, rows: int = 20_000) -> None:
    """90 days up to now. Merchants differ in risk, and a verdict takes up to a week."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    now = pd.Timestamp.now("UTC").floor("s")
    paid_at = now - pd.to_timedelta(np.sort(random.integers(0, 90 * 86_400, rows))[::-1], "s")
    decided_at = paid_at + pd.to_timedelta(random.integers(3_600, 7 * 86_400, rows), "s")
    merchants = random.zipf(1.3, rows) % 50
    payments = pd.DataFrame(
        {
            "payment_id": np.arange(rows),
            "event_timestamp": paid_at,
            "merchant": [f"m{merchant}" for merchant in merchants],
            "country": random.choice(["BR", "DE", "IN", "JP", "US"], rows),
            "fraud": pd.array(random.random(rows) < random.beta(8, 72, 50)[merchants]),
            "decided_at": decided_at,
        }
    )
    payments.loc[decided_at > now, ["fraud", "decided_at"]] = None
    payments.to_parquet(path, index=False)
