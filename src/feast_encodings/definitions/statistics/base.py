"""What every statistic has in common."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, PlainSerializer

from feast_encodings.definitions.evidence import ALL_HISTORY, Evidence, Horizon
from feast_encodings.definitions.model import Model, Period


class Statistic(Model):
    """A formula over `Evidence`. It is stored under its class name."""

    by_name: ClassVar[dict[str, type["Statistic"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Statistic.by_name[cls.__name__] = cls

    @property
    def horizon(self) -> Horizon:
        return ALL_HISTORY

    @abstractmethod
    def formula(self, seen: Evidence) -> str:
        """The value as SQL, for seen and unseen categories alike."""


class Decayable(Statistic):
    """A statistic that can favour recent labels."""

    half_life: Period | None = None
    window: Period | None = None

    @property
    def horizon(self) -> Horizon:
        return Horizon(self.half_life, self.window)


def _load(value: object) -> object:
    if isinstance(value, Statistic):
        return value
    if isinstance(value, dict) and value.get("type") in Statistic.by_name:
        options = dict(value)
        return Statistic.by_name[options.pop("type")](**options)
    raise ValueError(f"{value!r} is not a statistic. Pass an instance, such as Mean() or Count()")


def _store(statistic: Statistic) -> dict[str, Any]:
    return {"type": type(statistic).__name__, **statistic.model_dump(mode="json")}


AnyStatistic = Annotated[Statistic, BeforeValidator(_load), PlainSerializer(_store)]
