"""The base of every definition."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from feast_encodings.definitions import limits
from feast_encodings.errors import DefinitionError


def _refuse_bare_number(value: object) -> object:
    # pydantic would read `delay=7` as seconds, and a label would show a week early.
    if isinstance(value, int | float):
        raise ValueError(f"{value!r} has no unit. Pass a timedelta, such as timedelta(days=7)")
    return value


Duration = Annotated[
    timedelta, Field(ge=timedelta(0), le=limits.DURATION), BeforeValidator(_refuse_bare_number)
]
Period = Annotated[
    timedelta, Field(gt=timedelta(0), le=limits.DURATION), BeforeValidator(_refuse_bare_number)
]
Name = Annotated[str, Field(min_length=1)]
Scalar = bool | int | float | str


class Model(BaseModel):
    """Frozen and strict about names. Fields with `kw_only=False` can be passed by position."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    #: Set where inheritance puts the fields in another order than callers pass them.
    positional: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, *args: Any, **fields: Any) -> None:
        model = type(self)
        positional = model.positional or [
            name for name, field in model.model_fields.items() if field.kw_only is False
        ]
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
    return value.summary if isinstance(value, Model) else repr(value)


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
