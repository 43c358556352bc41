from datetime import timedelta

from feast import FeatureService, FileSource

from feast_encodings import EncodingView, Expanding, Key, KFold, Mean, Target

flights = FileSource(name="flights", path="data/flights.parquet", timestamp_field="scheduled_at")
late = Target("late", known_at="arrived_at")
keys = [
    "carrier",
    "tailnum",
    "origin",
    "dest",
    Key(("origin", "dest"), name="route"),
    ("carrier", "flight"),
]

# A flight sees the arrivals that were in by the start of its hour.
delay_risk = EncodingView(
    name="delay_risk",
    source=flights,
    keys=keys,
    target=late,
    scheme=Expanding(every=timedelta(hours=1)),
    statistics={
        "rate_3h": Mean(half_life=timedelta(hours=3)),
        "rate_7d": Mean(half_life=timedelta(days=7)),
        "rate": Mean(),
    },
)

# A training flight sees the other folds of January to September; a later one sees them all.
delay_oof = EncodingView(
    name="delay_oof",
    source=flights,
    keys=keys,
    target=late,
    scheme=KFold(row_id="flight_id"),
    where="month <= 9",
)

delay_model = FeatureService(name="delay_model", features=[delay_risk])
