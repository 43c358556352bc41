"""Will a flight arrive over 15 minutes late? Train on January to September, test on the rest."""

import contextlib
import io
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from feast import FeatureStore
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from features import delay_model, delay_oof, delay_risk, departures, schedule
from flights_data import write_flights

REPO = Path(__file__).parent
SCHEDULE = ["hour", "weekday", "distance"]
NOW = datetime(2013, 12, 20, 18, 30, tzinfo=UTC)


def main() -> None:
    flights = write_flights(REPO)
    store = FeatureStore(repo_path=str(REPO))
    store.apply([delay_risk, departures, schedule, delay_oof, delay_model])
    with contextlib.redirect_stdout(io.StringIO()):
        store.materialize_incremental(NOW)

    rows = flights.dropna(subset="late").rename(columns={"scheduled_at": "event_timestamp"})
    print(f"{len(flights):,} flights, {len(rows):,} with a label.\n")
    compare_encodings(store, rows.reset_index(drop=True))
    compare_online_with_offline(store)


def compare_encodings(store: FeatureStore, rows: pd.DataFrame) -> None:
    def retrieve(view, entities: pd.DataFrame) -> pd.DataFrame:
        names = [feature.name for feature in view.features]
        refs = [f"{view.name}:{name}" for name in names]
        return store.get_historical_features(entities, refs).to_df()[names]

    arrived, left, due = (retrieve(view, rows) for view in (delay_risk, departures, schedule))
    # Flights that were due and have not left are a queue, which delays the next ones.
    queues = due - left.filter(like="_departed").to_numpy()
    encodings = {
        "no encoding": rows[[]],
        # Hiding the row ids makes every row see the whole training set, its own label included.
        "naive in-sample": retrieve(delay_oof, rows.assign(flight_id=-1)),
        "K-fold": retrieve(delay_oof, rows),
        "expanding, hourly": arrived,
        "the same, with departures and queues": pd.concat([arrived, left, queues], axis=1),
    }
    train, late = rows.month <= 9, rows.late.astype(bool)
    print(f"{'encoding':<40}{'train AUC':>10}{'test AUC':>10}")
    for name, encoded in encodings.items():
        inputs = pd.concat([rows[SCHEDULE], encoded], axis=1)
        model = HistGradientBoostingClassifier(max_iter=100, early_stopping=False, random_state=0)
        scores = model.fit(inputs[train], late[train]).predict_proba(inputs)[:, 1]
        trained, tested = (roc_auc_score(late[part], scores[part]) for part in (train, ~train))
        print(f"{name:<40}{trained:>10.3f}{tested:>10.3f}")


def compare_online_with_offline(store: FeatureStore) -> None:
    flight = {"carrier": "UA", "flight": 15, "tailnum": "N0NEW", "origin": "EWR", "dest": "HNL"}
    online = store.get_online_features(delay_model, [flight]).to_dict()
    entities = pd.DataFrame([{**flight, "event_timestamp": NOW}])
    offline = store.get_historical_features(entities, delay_model).to_df()

    print(f"\nUA 15 at {NOW:%Y-%m-%d %H:%M} UTC, on a plane never seen before (N0NEW):")
    print(f"{'feature':<24}{'online':>22}{'offline':>22}")
    for name in ("origin_rate_3h", "route_recent", "carrier_left_last", "tailnum_mean"):
        print(f"{name:<24}{online[name][0]:>22}{offline[name][0]:>22}")
    names = [name for name in online if name not in flight]
    equal = sum(online[name][0] == offline[name][0] for name in names)
    print(f"{equal} of {len(names)} features are equal to the last bit.")


if __name__ == "__main__":
    main()
