"""How results look at a prompt and in a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import BaseModel

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_VALUE, _ROWS_SHOWN = 60, 40

Item = TypeVar("Item", bound="Shown")


class Tabular:
    def to_df(self) -> "pd.DataFrame":
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return str(self.to_df().to_html(index=False, max_rows=_ROWS_SHOWN, na_rep=""))


class Shown(Tabular, BaseModel):
    #: The field whose items are the rows of `to_df`. Without one, the result itself is the row.
    rows_field: ClassVar[str | None] = None
    #: The fields that say what it is, if not all do.
    main_fields: ClassVar[Sequence[str]] = ()

    def to_df(self) -> "pd.DataFrame":
        return _frame(getattr(self, self.rows_field) if self.rows_field else [self])

    def __repr__(self) -> str:
        shown = (f"{name}={_brief(value)}" for name, value in self.shown_fields().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    __str__ = __repr__

    def shown_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.main_fields or type(self).model_fields}


class Results(Tabular, list[Item]):
    def to_df(self) -> "pd.DataFrame":
        return _frame(self)

    def __repr__(self) -> str:
        return self.to_df().to_string(index=False, max_rows=_ROWS_SHOWN) if self else "[]"


def _frame(items: Sequence[Shown]) -> "pd.DataFrame":
    """A field that is a result itself gives its own columns, and a list of those none."""
    import pandas as pd

    def cells(item: Shown) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in item.shown_fields().items():
            if isinstance(value, Shown):
                found |= cells(value)
            elif not (isinstance(value, list | tuple) and value and isinstance(value[0], Shown)):
                found[name] = value
        return found

    return pd.DataFrame(list(map(cells, items)))


def _brief(value: object) -> str:
    text = (
        f"{value:.4g}"
        if isinstance(value, float)
        else repr(value)
        if isinstance(value, str)
        else str(value)
    )
    if len(text) <= _LONGEST_VALUE:
        return text
    return (
        f"<{len(value)}>"
        if isinstance(value, list | tuple | dict)
        else f"{text[:_LONGEST_VALUE]}..."
    )
