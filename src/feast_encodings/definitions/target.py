"""The label, and when it becomes known."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from feast_encodings.definitions import limits
from feast_encodings.definitions.model import Duration, Model, Name, Scalar, Span


class Target(Model):
    """The column to encode against, and when each of its labels became known.

    A label's time is the latest of its event time, `known_at`, and event time + `delay`.

    Args:
        column: Numbers and booleans are used as they are. With None, rows are only counted.
        known_at: The column with the time at which the label became known.
        delay: How long after its event that is, as in "30d".
        positive: The value that counts as 1, while all others are 0.
        classes: The values that each get features of their own, as one against the rest.
        weight: The column that says how many times a row counts.
        trials: The column that the label is a count out of, such as impressions for clicks.
        matures_after: A row counts from this long after its event, as 0 unless its label was
            known by then. Use it where only positives are ever reported.
        event_id: Rows with one id are revisions of one event, of which only the latest visible
            one counts. A revision with a null label withdraws the event.

    >>> Target("outcome", positive="fraud", known_at="decided_at").columns
    {'outcome': 'the target', 'decided_at': 'known_at'}
    """

    column: Name | None = Field(kw_only=False)
    known_at: Name | None = None
    delay: Duration | None = None
    positive: Scalar | None = None
    classes: tuple[Scalar, ...] | None = Field(
        default=None, min_length=1, max_length=limits.CLASSES
    )
    weight: Name | None = None
    trials: Name | None = None
    matures_after: Duration | None = None
    event_id: Name | None = None

    if TYPE_CHECKING:  # what callers may pass, which is more than the fields hold

        def __init__(
            self,
            column: str | None,
            *,
            known_at: str | None = None,
            delay: Span | None = None,
            positive: Scalar | None = None,
            classes: Sequence[Scalar] | None = None,
            weight: str | None = None,
            trials: str | None = None,
            matures_after: Span | None = None,
            event_id: str | None = None,
        ) -> None: ...

    @property
    def columns(self) -> dict[str, str]:
        """The source columns that it reads, each with its role."""
        roles = {
            self.column: "the target",
            self.known_at: "known_at",
            self.weight: "weight",
            self.trials: "trials",
        }
        return {column: role for column, role in roles.items() if column}

    @property
    def is_dated(self) -> bool:
        return self.column is None or self.known_at is not None or self.delay is not None

    @property
    def is_weighted(self) -> bool:
        return bool(self.weight or self.trials)

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        for other in ("positive", "classes", "trials", "matures_after"):
            if self.column is None and getattr(self, other) is not None:
                raise ValueError(f"{other} is about a label. Name its column, or remove {other}")
        for other in ("positive", "trials", "matures_after"):
            if self.classes and getattr(self, other) is not None:
                raise ValueError(f"{other} is for one label, not for classes. Keep one of the two")
        if self.event_id and self.matures_after is not None:
            raise ValueError(
                "matures_after would give all revisions of an event one time. Drop it, and record "
                "each event's 0 as its first revision"
            )
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("classes has a value twice. Name each once")
        if self.matures_after is not None and not self.is_dated:
            raise ValueError(
                "matures_after must know whether a positive had arrived by then. Pass known_at=, "
                "or delay= if it always takes that long"
            )
        if self.matures_after is not None and self.delay and self.delay > self.matures_after:
            raise ValueError("with a delay longer than matures_after every label is 0. Shorten it")
        return self
