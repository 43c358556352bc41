"""When served values are too old to be what training saw."""

from datetime import UTC, datetime, timedelta

from feast_encodings.definitions.schemes import Expanding, Scheme

#: A follower takes a moment to publish a step, and a server another to see it.
_LEAST_GRACE = timedelta(seconds=5)


def is_expired(cutoff: datetime, scheme: Scheme, ttl: timedelta | None) -> bool:
    """By default, once a whole refresh was missed. As in Feast, a `ttl` of 0 means never."""
    if not isinstance(scheme, Expanding):
        return False
    if ttl is None and scheme.every:
        ttl = scheme.lag + scheme.every + max(scheme.every, _LEAST_GRACE)
    return bool(ttl and datetime.now(UTC) - cutoff > ttl)
