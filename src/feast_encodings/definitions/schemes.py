"""A scheme says which labels a row may see."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, SerializationInfo, model_validator

from feast_encodings.definitions import limits
from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.model import Duration, Model, Name, Period, Span


class Expanding(Model):
    """A row sees the labels from strictly before its cutoff, which is a little before its time.

    Args:
        every: How often you materialize, as in "1h". A cutoff is rounded down to a multiple of
            it since the Unix epoch, or not at all with None.
        lag: How long labels take to reach the source. It moves all cutoffs back.
        latency: How long a materialize takes to make a cutoff live. It moves back those of
            training rows alone.

    >>> Expanding("1h", latency="5m")
    Expanding(every=timedelta(hours=1), latency=timedelta(minutes=5))
    """

    type: Literal["Expanding"] = Field(default="Expanding", repr=False)
    every: Period | None = Field(
        kw_only=False,
        description="Say how often you materialize, so that training sees what serving would "
        "have had, or pass every=None for no rounding",
    )
    lag: Duration = Field(default=timedelta(0), kw_only=False)
    latency: Duration = timedelta(0)

    if TYPE_CHECKING:  # what callers may pass, which is more than the fields hold

        def __init__(self, every: Span | None, lag: Span = ..., *, latency: Span = ...) -> None: ...

    @property
    def step(self) -> int:
        """Nanoseconds from one cutoff to the next."""
        return nanoseconds(self.every) if self.every else 1

    @property
    def columns(self) -> dict[str, str]:
        return {}


class _Fitted(Model):
    """A scheme that ignores time. A row of the version's training set, known by its `row_id`, sees
    a part of it; any other row sees it all. `noise` is the standard deviation of a Gaussian that is
    added to training rows' target statistics."""

    row_id: Name = Field(kw_only=False, description="Name the column that identifies a row")
    seed: int = Field(default=0, ge=0, lt=2**63)
    noise: float = Field(default=0, ge=0)

    @property
    def step(self) -> int:
        """Any instant can be a version's cutoff."""
        return 1

    @property
    def columns(self) -> dict[str, str]:
        """The source columns that it reads, each with its role."""
        roles = ("order_by", "fold_column", "group", "row_id")
        return {column: role for role in roles if (column := getattr(self, role, None))}


class KFold(_Fitted):
    """A training row sees the other folds. Its own is a stable hash of its id.

    Args:
        row_id: The column by which a training row is known. Any other row sees every label.
        seed: For all that is random.
        noise: The standard deviation of a Gaussian that is added to training rows' statistics.
        folds: How many there are.
        group: A column to hash in place of the id, so that related rows share a fold.
        fold_column: A column that names each row's fold.

    >>> KFold("order_id", group="customer").columns
    {'customer': 'group', 'order_id': 'row_id'}
    """

    positional = ("row_id", "folds", "seed", "group", "fold_column")

    type: Literal["KFold"] = Field(default="KFold", repr=False)
    folds: int = Field(default=5, ge=2, le=1_000_000, kw_only=False)
    group: Name | None = None
    fold_column: Name | None = None

    @model_validator(mode="after")
    def _one_way_to_fold(self) -> Self:
        if self.group and self.fold_column:
            raise ValueError("group and fold_column each decide the folds. Keep one of them")
        return self


class LeaveOneOut(_Fitted):
    """A training row sees every other row. Trees can read its label back from that: use KFold.

    Args:
        row_id: The column by which a training row is known. Any other row sees every label.
        seed: For all that is random.
        noise: The standard deviation of a Gaussian that is added to training rows' statistics.

    >>> LeaveOneOut("order_id", noise=0.05)
    LeaveOneOut(row_id='order_id', noise=0.05)
    """

    type: Literal["LeaveOneOut"] = Field(default="LeaveOneOut", repr=False)


class Ordered(_Fitted):
    """A training row sees the rows before it, as in CatBoost.

    Args:
        row_id: The column by which a training row is known. Any other row sees every label.
        seed: For all that is random.
        noise: The standard deviation of a Gaussian that is added to training rows' statistics.
        permutations: How many seeded orders the values are averaged over.
        order_by: A column that gives the one order. Tied rows do not see each other.

    >>> Ordered("order_id", permutations=4)
    Ordered(row_id='order_id', permutations=4)
    """

    positional = ("row_id", "seed", "permutations", "order_by")

    type: Literal["Ordered"] = Field(default="Ordered", repr=False)
    permutations: int = Field(default=1, ge=1, le=limits.PERMUTATIONS)
    order_by: Name | None = None

    @model_validator(mode="after")
    def _one_way_to_order(self) -> Self:
        if self.order_by and self.permutations > 1:
            raise ValueError("order_by fixes one order, so permutations must be 1")
        return self


Fitted = KFold | LeaveOneOut | Ordered


def _store(scheme: Expanding | Fitted, how: SerializationInfo) -> dict[str, Any]:
    options = scheme.model_dump(mode="json", exclude_defaults=how.exclude_defaults)
    return {"type": scheme.type, **options}


Scheme = Annotated[Expanding | Fitted, Field(discriminator="type"), PlainSerializer(_store)]
