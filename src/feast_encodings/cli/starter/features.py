from datetime import timedelta

from feast import FeatureService, FileSource

from feast_encodings import HORIZONS, EncodingView, Expanding, KFold, Target

payments = FileSource(
    name="payments", path="data/payments.parquet", timestamp_field="event_timestamp"
)

# Each payment sees the verdicts that were in by the midnight before it.
fraud_risk = EncodingView(
    name="fraud_risk",
    source=payments,
    keys=["merchant", ("merchant", "country")],
    target=Target("fraud", known_at="decided_at"),
    scheme=Expanding(every=timedelta(days=1)),
    statistics=HORIZONS,  # the rate of the last few payments, of recent ones, and of all
)

# Each payment sees the four folds that it is not in.
fraud_oof = EncodingView(
    name="fraud_oof",
    source=payments,
    keys=["merchant"],
    target=Target("fraud", known_at="decided_at"),
    scheme=KFold(row_id="payment_id"),
)

fraud_model = FeatureService(name="fraud_model", features=[fraud_risk])
