"""A scheme says which labels a row may see."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from feast_encodings.definitions.clock import nanoseconds
from feast_encodings.definitions.model import Duration, Model, Name, Period


class Expanding(Model):
    """A row at time t sees the labels from strictly before its cutoff.

    The cutoff is t - `lag`, rounded down to a multiple of `every` since the Unix epoch.

    >>> Expanding(every=timedelta(hours=1)).step
    3600000000000
    """

    type: Literal["Expanding"] = Field(default="Expanding", repr=False)
    every: Period | None = Field(
        kw_only=False,
        description="Say how often you materialize, so that training sees what serving would "
        "have had, or pass every=None for no rounding",
    )
    lag: Duration = Field(default=timedelta(0), kw_only=False)

    @property
    def step(self) -> int:
        """Nanoseconds from one cutoff to the next."""
        return nanoseconds(self.every) if self.every else 1

    @property
    def columns(self) -> dict[str, str]:
        return {}


class KFold(Model):
    """A training row sees the other folds; any other row sees all of them.

    The fold is a stable hash of `row_id` or of `group`, or the value of `fold_column`.

    >>> KFold("order_id", group="customer").columns
    {'order_id': 'row_id', 'customer': 'group'}
    """

    type: Literal["KFold"] = Field(default="KFold", repr=False)
    row_id: Name = Field(kw_only=False, description="Name the column that identifies a row")
    folds: int = Field(default=5, ge=2, le=1_000_000, kw_only=False)
    seed: int = Field(default=0, ge=0, lt=2**63, kw_only=False)
    group: Name | None = Field(default=None, kw_only=False)
    fold_column: Name | None = Field(default=None, kw_only=False)

    @model_validator(mode="after")
    def _one_way_to_fold(self) -> Self:
        if self.group and self.fold_column:
            raise ValueError("group and fold_column each decide the folds. Keep one of them")
        return self

    @property
    def columns(self) -> dict[str, str]:
        """The source columns that it reads, each with its role."""
        roles = {self.row_id: "row_id", self.group: "group", self.fold_column: "fold_column"}
        return {column: role for column, role in roles.items() if column}


Fitted = KFold
Scheme = Annotated[Expanding | KFold, Field(discriminator="type")]
