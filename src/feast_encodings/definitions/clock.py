"""Instants and durations as whole nanoseconds, the unit of all time arithmetic here."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_utc(instant: datetime) -> datetime:
    """A naive time is UTC, as in Feast."""
    return instant.astimezone(UTC) if instant.tzinfo else instant.replace(tzinfo=UTC)


def nanoseconds(time: datetime | timedelta) -> int:
    """A duration, or an instant since the epoch, rounded down to the microsecond."""
    duration = as_utc(time) - EPOCH if isinstance(time, datetime) else time
    return duration // timedelta(microseconds=1) * 1000


def instant(since_epoch: int) -> datetime:
    return EPOCH + timedelta(microseconds=since_epoch // 1000)


# Any two instants in this range, and one plus the longest duration, fit in 64 bits.
FIRST_INSTANT = nanoseconds(datetime(1900, 1, 1))
LAST_INSTANT = nanoseconds(datetime(2150, 1, 1))
