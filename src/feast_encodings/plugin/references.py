"""Feature references, such as "delay_risk:carrier_rate"."""

from functools import lru_cache

from feast import FeatureView

from feast_encodings.errors import RequestError


@lru_cache(1 << 14)  # every online read asks, for each of its features
def column_name(ref: str, full_names: bool) -> str:
    view, _, feature = ref.partition(":")
    return f"{view.removesuffix('@latest')}__{feature}" if full_names else feature


def check_unversioned(view: FeatureView) -> None:
    if view.projection.version_tag is not None:
        raise RequestError(
            f"'{view.projection.name_to_use()}' names one of Feast's versions of the definition, "
            "which hold no data. Use view.pin('v1') to fix the values."
        )
