"""The columns whose values are the categories."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from feast_encodings.definitions import limits
from feast_encodings.definitions.model import Model, Name
from feast_encodings.definitions.statistics.base import AnyStatistic

Columns = tuple[str, ...]


def _as_tuple(columns: object) -> object:
    return (columns,) if isinstance(columns, str) else columns


def _as_key(key: Any) -> Any:
    return Key(key) if isinstance(key, str | tuple | list) else key  # type: ignore[arg-type]


class Key(Model):
    """One column, or a cross of several.

    `name` starts the names of its features. The encoding of `parent`, another key, stands in for
    the prior. `statistics` replaces the view's for this key.

    >>> Key(("origin", "dest")).prefix, Key(("origin", "dest"), name="route").prefix
    ('origin_dest', 'route')
    >>> Key("city", parent=Key("state", parent="country")).levels
    [('country',), ('state',), ('city',)]
    """

    columns: Annotated[tuple[Name, ...], BeforeValidator(_as_tuple)] = Field(
        kw_only=False, min_length=1
    )
    name: Name | None = None
    parent: Annotated["Key | None", BeforeValidator(_as_key)] = None
    statistics: dict[Name, AnyStatistic] | None = Field(default=None, min_length=1)

    @property
    def prefix(self) -> str:
        return self.name or "_".join(self.columns)

    @property
    def levels(self) -> list[Columns]:
        """The columns of its ancestors, from the root down, and then its own."""
        return [*(self.parent.levels if self.parent else []), self.columns]

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"{self.columns} crosses a column with itself. Name each column once")
        if self.columns in self.levels[:-1]:
            raise ValueError(f"{self.columns} is its own ancestor. Give it another parent")
        if len(self.levels) > limits.HIERARCHY_DEPTH:
            raise ValueError(f"a hierarchy may have {limits.HIERARCHY_DEPTH} levels. Drop some")
        return self


AnyKey = Annotated[Key, BeforeValidator(_as_key)]


def with_ancestors(key: Key, declared: tuple[Key, ...], seen: tuple[Columns, ...] = ()) -> Key:
    """A parent that is a key of the view too brings its own parent."""
    if key.parent is None:
        return key
    if key.columns in seen:
        raise ValueError(f"{key.columns} is its own ancestor. Give it another parent")
    parent = key.parent
    if parent.parent is None:
        named = (k for k in declared if parent.columns in (k.columns, (k.name,)) and k is not key)
        parent = next(named, parent)
    parent = with_ancestors(parent, declared, (*seen, key.columns))
    return Key(key.columns, name=key.name, parent=parent, statistics=key.statistics)
