"""The columns whose values are the categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from feast_encodings.definitions import limits
from feast_encodings.definitions.model import Model, Name
from feast_encodings.definitions.statistics.base import AnyStatistic, Statistic

Columns = tuple[str, ...]


@dataclass(frozen=True)
class Bins:
    """A column of numbers, cut at ascending edges. An edge belongs to the bin above it."""

    column: str
    edges: tuple[float, ...]

    @property
    def name(self) -> str:
        """Of the column in labels and versions that holds each bin's lower edge."""
        return f"{self.column} by {', '.join(repr(edge).removesuffix('.0') for edge in self.edges)}"


def _as_key(key: Any) -> Any:
    return Key(key) if isinstance(key, str | tuple | list) else key


class Key(Model):
    """One column, or a cross of several.

    Args:
        columns: A name, or a tuple of them.
        name: What the names of its features start with.
        parent: Another key, whose encoding stands in for the prior.
        statistics: In place of the view's, for this key.
        bins: Edges, so that a number's category is its bin. In a cross, a list for each column.

    >>> Key(("origin", "dest")).prefix, Key(("origin", "dest"), name="route").prefix
    ('origin_dest', 'route')
    >>> Key("city", parent=Key("state", parent="country")).levels
    [('country',), ('state',), ('city',)]
    >>> Key(("amount", "shop"), bins={"amount": [10, 50]}).grouping
    ('amount by 10, 50', 'shop')
    """

    columns: tuple[Name, ...] = Field(kw_only=False, min_length=1)
    name: Name | None = None
    parent: Annotated["Key | None", BeforeValidator(_as_key)] = None
    statistics: dict[Name, AnyStatistic] | None = Field(default=None, min_length=1)
    bins: dict[Name, tuple[float, ...]] | None = Field(default=None, min_length=1)

    if TYPE_CHECKING:  # what callers may pass, which is more than the fields hold

        def __init__(
            self,
            columns: "str | Sequence[str | Key]",
            *,
            name: str | None = None,
            parent: "str | Sequence[str] | Key | None" = None,
            statistics: Mapping[str, Statistic] | None = None,
            bins: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
        ) -> None: ...

    @property
    def prefix(self) -> str:
        return self.name or "_".join(self.columns)

    @property
    def grouping(self) -> Columns:
        """The columns of labels and versions that tell its categories apart."""
        bins = self.bins or {}
        return tuple(Bins(c, bins[c]).name if c in bins else c for c in self.columns)

    @property
    def lineage(self) -> list["Key"]:
        """Its ancestors from the root down, and then itself."""
        return [*(self.parent.lineage if self.parent else []), self]

    @property
    def levels(self) -> list[Columns]:
        return [key.grouping for key in self.lineage]

    @model_validator(mode="before")
    @classmethod
    def _in_full(cls, given: Any) -> Any:
        """From the short forms: one column, one list of edges, or binned keys within a cross."""
        if not isinstance(given, dict) or not isinstance(given.get("columns"), str | tuple | list):
            return given
        parts = [given["columns"]] if isinstance(given["columns"], str) else given["columns"]
        bins = given.get("bins")
        if bins is not None and not isinstance(bins, Mapping):
            if len(parts) != 1:
                raise ValueError("say which column of the cross has bins, as in bins={'x': [1, 5]}")
            bins = {parts[0]: bins}
        columns: list[object] = []
        for part in parts:
            columns += part.columns if isinstance(part, Key) else [part]
            if isinstance(part, Key) and part.bins:
                bins = {**part.bins, **(bins or {})}
        return {**given, "columns": columns, "bins": bins}

    @model_validator(mode="after")
    def _bins_fit(self) -> Self:
        for column, edges in (self.bins or {}).items():
            if column not in self.columns:
                raise ValueError(f"bins names '{column}', which is not in {self.columns}. Fix it")
            if not 0 < len(edges) <= limits.BIN_EDGES or any(a >= b for a, b in pairwise(edges)):
                raise ValueError(
                    f"the bins of '{column}' need 1 to {limits.BIN_EDGES} edges, each above the "
                    "one before. Pass a list such as [10, 50, 200]"
                )
        return self

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"{self.columns} crosses a column with itself. Name each column once")
        if self.grouping in self.levels[:-1]:
            raise ValueError(f"{self.columns} is its own ancestor. Give it another parent")
        if len(self.levels) > limits.HIERARCHY_DEPTH:
            raise ValueError(f"a hierarchy may have {limits.HIERARCHY_DEPTH} levels. Drop some")
        return self


AnyKey = Annotated[Key, BeforeValidator(_as_key)]


def with_ancestors(key: Key, declared: tuple[Key, ...], seen: tuple[Columns, ...] = ()) -> Key:
    """A parent that is a key of the view too brings its own parent."""
    if key.parent is None:
        return key
    if key.grouping in seen:
        raise ValueError(f"{key.columns} is its own ancestor. Give it another parent")
    parent = key.parent
    if parent.parent is None:
        others = sorted((k for k in declared if k is not key), key=lambda k: bool(k.bins))
        named = (k for k in others if parent.grouping in (k.grouping, k.columns, (k.name,)))
        parent = next(named, parent)
    parent = with_ancestors(parent, declared, (*seen, key.grouping))
    return key.with_(parent=parent)
