"""The base of every definition."""

import re
from datetime import timedelta
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from feast_encodings.definitions import limits
from feast_encodings.errors import DefinitionError


def _as_duration(value: object) -> object:
    # pydantic would read `delay=7` as seconds, and a label would show a week early.
    if isinstance(value, int | float):
        raise ValueError(f"{value!r} has no unit. Pass a timedelta, or text such as '7d'")
    if isinstance(value, str) and re.fullmatch(rf"({_PART})+", value.strip(), re.I):
        parts = re.findall(_PART, value, re.I)
        return sum((float(count) * _UNITS[unit.lower()] for count, unit in parts), timedelta(0))
    return value


_SPELLINGS = {
    "weeks": "weeks week w",
    "days": "days day d",
    "hours": "hours hour h",
    "milliseconds": "ms",
    "minutes": "minutes minute min m",
    "seconds": "seconds second sec s",
}
_UNITS = {
    name: timedelta(**{unit: 1}) for unit, names in _SPELLINGS.items() for name in names.split()
}
_PART = rf"(\d+(?:\.\d+)?) *({'|'.join(_UNITS)}) *"

#: A timedelta, or text such as "90s", "1h30m" or "7 days".
Span = timedelta | str
Duration = Annotated[
    timedelta, Field(ge=timedelta(0), le=limits.DURATION), BeforeValidator(_as_duration)
]
Period = Annotated[
    timedelta, Field(gt=timedelta(0), le=limits.DURATION), BeforeValidator(_as_duration)
]
Name = Annotated[str, Field(min_length=1)]
Scalar = bool | int | float | str


def duration(name: str, value: Span) -> timedelta:
    """For an argument that is no field of a model."""
    try:
        found: timedelta = TypeAdapter(Duration).validate_python(value)
    except ValidationError:
        raise DefinitionError(
            f"{name}={value!r}. Pass a timedelta, or text such as '6h'."
        ) from None
    return found


if TYPE_CHECKING:
    _Base = BaseModel
else:

    class _Quiet(type(BaseModel)):
        def __dir__(cls) -> list[str]:
            """Without pydantic's own names, which would fill `help`."""
            return [n for n in super().__dir__() if not (n[0] == "_" or hasattr(BaseModel, n))]

    class _Base(BaseModel, metaclass=_Quiet):
        pass


class Model(_Base):
    """Frozen and strict about names. Fields with `kw_only=False` can be passed by position."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    #: Set where inheritance puts the fields in another order than callers pass them.
    positional: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        fields = {name: each for name, each in cls.model_fields.items() if name != "type"}
        first = cls.positional or [name for name, each in fields.items() if each.kw_only is False]
        cls.__signature__ = Signature(
            [
                Parameter(
                    name,
                    Parameter.POSITIONAL_OR_KEYWORD if name in first else Parameter.KEYWORD_ONLY,
                    default=Parameter.empty if fields[name].is_required() else fields[name].default,
                )
                for name in dict.fromkeys([*first, *fields])
            ]
        )

    def __init__(self, /, *args: Any, **fields: Any) -> None:
        model = type(self)
        parameters = model.__signature__.parameters.values()
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        given = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or given.keys() & fields.keys():
            raise DefinitionError(
                f"{model.__name__} takes by position only: {', '.join(positional) or 'nothing'}. "
                "Pass the other arguments by name, once each."
            )
        try:
            super().__init__(**given, **fields)
        except ValidationError as error:
            raise DefinitionError(f"{model.__name__}: {_explain(model, error)}") from None

    def __repr__(self) -> str:
        return self.summary

    __str__ = __repr__

    def with_(self, **changes: Any) -> Self:
        """A copy with other values for some fields, checked like any other."""
        return type(self)(**dict(iter(self)) | changes)

    @property
    def summary(self) -> str:
        """As a user would write it: without the defaults."""
        fields = type(self).model_fields
        given = {name: value for name, value in self if value != fields[name].default}
        return f"{type(self).__name__}({', '.join(f'{n}={written(v)}' for n, v in given.items())})"


def written(value: object) -> str:
    """As Python."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {written(each)}' for name, each in value.items())}}}"
    if isinstance(value, timedelta):
        units = ("days", "hours", "minutes", "seconds", "microseconds")
        unit = next(unit for unit in units if not value % timedelta(**{unit: 1}))
        return f"timedelta({unit}={value // timedelta(**{unit: 1})})"
    return repr(value)


def _explain(model: type[BaseModel], error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            message = f"no such option. The options are {', '.join(model.model_fields)}"
        elif problem["type"] == "missing" and where in model.model_fields:
            message = f"required. {model.model_fields[where].description or 'Pass it'}"
        problems.append(f"{where}: {message}" if where else message)
    return "; ".join(problems) + "."
