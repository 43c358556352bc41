"""The columns whose values are the categories."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from feast_encodings.definitions.model import Model, Name


def _as_tuple(columns: object) -> object:
    return (columns,) if isinstance(columns, str) else columns


class Key(Model):
    """One column, or a cross of several. `name` starts the names of its features.

    >>> Key(("origin", "dest")).prefix, Key(("origin", "dest"), name="route").prefix
    ('origin_dest', 'route')
    """

    columns: Annotated[tuple[Name, ...], BeforeValidator(_as_tuple)] = Field(
        kw_only=False, min_length=1
    )
    name: Name | None = None

    @field_validator("columns")
    @classmethod
    def _distinct(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(columns)) < len(columns):
            raise ValueError(f"{columns} crosses a column with itself. Name each column once")
        return columns

    @property
    def prefix(self) -> str:
        return self.name or "_".join(self.columns)


def _as_key(key: Any) -> Any:
    return Key(key) if isinstance(key, str | tuple | list) else key  # type: ignore[arg-type]


AnyKey = Annotated[Key, BeforeValidator(_as_key)]
