from datetime import timedelta

from feast import FeatureService, FileSource

from feast_encodings import HORIZONS, Count, EncodingView, Expanding, Key, KFold, Mean, Target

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

hourly, three_hours = Expanding(every=timedelta(hours=1)), timedelta(hours=3)
rates = HORIZONS | {"rate_3h": Mean(5, half_life=three_hours)}

# A flight sees the arrivals that were in by the start of its hour.
delay_risk = EncodingView(
    name="delay_risk", source=flights, keys=keys, target=late, scheme=hourly, statistics=rates
)

# Whether a flight left late is known hours before whether it arrives late.
departures = EncodingView(
    name="departures",
    source=flights,
    keys=keys,
    target=Target("left_late", known_at="departed_at"),
    scheme=hourly,
    statistics={f"left_{name}": rate for name, rate in rates.items()}
    | {"departed": Count(half_life=three_hours)},
)

# No label is needed to count the flights that were due to leave.
schedule = EncodingView(
    name="schedule",
    source=flights,
    keys=keys,
    target=None,
    scheme=hourly,
    statistics={"due": Count(half_life=three_hours)},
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

delay_model = FeatureService(name="delay_model", features=[delay_risk, departures, schedule])
