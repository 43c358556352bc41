"""What every statistic has in common."""

import importlib
import pkgutil
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypedDict

from pydantic import BeforeValidator, Field, PlainSerializer, SerializationInfo, model_validator

from feast_encodings.definitions import statistics
from feast_encodings.definitions.evidence import ALL_HISTORY, Evidence, Horizon
from feast_encodings.definitions.model import Model, Period, Span
from feast_encodings.definitions.target import Target


@dataclass(frozen=True)
class Blend:
    """`own` + `share` x `fallback` where `when` holds, and else `fallback` + `offset`. All SQL.

    Under a hierarchy, the parent's encoding takes the place of `fallback`.
    """

    own: str
    fallback: str
    when: str
    share: str = "0"
    offset: str = "0"
    #: Whether `own` is 0 and `share` 1 where `when` fails, so that it need not be tested.
    is_seamless: bool = False


class Statistic(Model):
    """A formula over `Evidence`. It is stored under its class name."""

    #: Whether it reads label values. If so, it has a feature for each class, and takes noise.
    reads_labels: ClassVar[bool] = True
    #: Whether `formula` is a Blend.
    inherits: ClassVar[bool] = True
    needs_binary_labels: ClassVar[bool] = False
    #: Whether each of its measures can be merged from those of groups of labels.
    is_mergeable: ClassVar[bool] = True

    @property
    def horizon(self) -> Horizon:
        return ALL_HISTORY

    def variants(self, target: Target) -> list[str] | None:
        """The suffixes of its features, if it has several."""
        return list(map(str, target.classes)) if target.classes and self.reads_labels else None

    def refusal(self, target: Target) -> str | None:
        """Why it makes no sense for this target, if it does not."""
        return None

    @abstractmethod
    def formula(self, seen: Evidence) -> Blend | str:
        """The value as SQL, for seen and unseen categories alike."""


class HorizonOptions(TypedDict, total=False):
    """For type checkers: the options of a horizon, as callers may pass them."""

    half_life: Span | None
    window: Span | None
    memory: float | None


class Decayable(Statistic):
    """A statistic that can favour recent labels.

    A label's weight halves with each `half_life` of age, and with each `memory` labels that its
    category gets in later steps. Labels older than `window` do not count.
    """

    half_life: Period | None = None
    window: Period | None = None
    memory: float | None = Field(default=None, gt=0)

    @property
    def horizon(self) -> Horizon:
        return Horizon(self.half_life, self.window, self.memory)

    @model_validator(mode="after")
    def _forgets_in_one_way(self) -> Self:
        if self.memory and self.window:
            raise ValueError("memory does not go with window. Keep one, or use half_life with it")
        return self


class Estimate(Decayable):
    """A statistic of label values. With fewer than `min_count`, a category gets the fallback."""

    min_count: int = Field(default=0, ge=0)


class OrderStatistic(Estimate):
    """A statistic that picks among label values, and so cannot weigh them."""

    @model_validator(mode="after")
    def _does_not_decay(self) -> Self:
        if self.horizon.decays:
            raise ValueError("decay weighs labels, and their order has no weights. Use window=")
        return self

    def refusal(self, target: Target) -> str | None:
        return NEEDS_SINGLE_LABELS if target.trials else None


NEEDS_SINGLE_LABELS = (
    "it needs single labels, and with trials a row holds only their sum. Drop it, or drop trials"
)


@cache
def built_in() -> dict[str, type[Statistic]]:
    """Every public statistic in this package, by name: adding a file is enough."""
    found = {}
    for file in pkgutil.iter_modules(statistics.__path__):
        module = importlib.import_module(f"{statistics.__name__}.{file.name}")
        for name, value in vars(module).items():
            defined_here = isinstance(value, type) and value.__module__ == module.__name__
            if defined_here and issubclass(value, Statistic) and module.__name__ != __name__:
                found[name] = value
    return {name: value for name, value in found.items() if not name.startswith("_")}


def _load(value: object) -> object:
    if isinstance(value, dict) and value.get("type") in built_in():
        options = dict(value)
        return built_in()[options.pop("type")](**options)
    if built_in().get(type(value).__name__) is not type(value):
        raise ValueError(
            f"{value!r} is not a statistic of this release. Pass an instance of one of "
            f"{', '.join(built_in())}"
        )
    return value


def _store(statistic: Statistic, how: SerializationInfo) -> dict[str, Any]:
    options = statistic.model_dump(mode="json", exclude_defaults=how.exclude_defaults)
    return {"type": type(statistic).__name__, **options}


AnyStatistic = Annotated[Statistic, BeforeValidator(_load), PlainSerializer(_store)]
