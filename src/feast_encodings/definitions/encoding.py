"""A whole definition: all that decides the values, apart from the data."""

from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from feast_encodings.definitions.evidence import ALL_HISTORY
from feast_encodings.definitions.keys import AnyKey, Key
from feast_encodings.definitions.model import Model, Name
from feast_encodings.definitions.schemes import Expanding, Scheme
from feast_encodings.definitions.statistics.base import AnyStatistic, Statistic
from feast_encodings.definitions.target import Target


class Feature(NamedTuple):
    name: str
    key: Key
    statistic: Statistic


class Encoding(Model):
    keys: tuple[AnyKey, ...] = Field(min_length=1)
    target: Target
    scheme: Scheme
    statistics: dict[Name, AnyStatistic] = Field(min_length=1)
    where: Name | None = None

    @property
    def features(self) -> list[Feature]:
        return [
            Feature(f"{key.prefix}_{name}", key, statistic)
            for key in self.keys
            for name, statistic in self.statistics.items()
        ]

    @property
    def category_columns(self) -> dict[str, str]:
        """The source columns whose values are matched and not measured, each with its role."""
        keys = {column: "a key" for key in self.keys for column in key.columns}
        return {**self.scheme.columns, **keys}

    @property
    def columns(self) -> dict[str, str]:
        return {**self.category_columns, **self.target.columns}

    @field_validator("keys", mode="before")
    @classmethod
    def _keys_are_a_list(cls, keys: object) -> object:
        if isinstance(keys, str | set | frozenset):
            raise ValueError("pass a list, such as ['carrier', ('origin', 'dest')]")
        return keys

    @model_validator(mode="after")
    def _labels_cannot_leak(self) -> Self:
        target = self.target
        if role := self.category_columns.get(target.column):
            raise ValueError(
                f"the target '{target.column}' is also {role}, so each row's encoding would "
                "give away its label. Use another column"
            )
        if isinstance(self.scheme, Expanding) and not target.known_at and target.delay is None:
            raise ValueError(
                f"Expanding must know when a label in '{target.column}' became known, or training "
                "sees labels that serving would not have had. Give the Target known_at='column' "
                "or delay=timedelta(...); delay=timedelta(0) means at once"
            )
        return self

    @model_validator(mode="after")
    def _statistics_fit(self) -> Self:
        for name, statistic in self.statistics.items():
            if statistic.horizon != ALL_HISTORY and not isinstance(self.scheme, Expanding):
                raise ValueError(
                    f"'{name}' has a half_life or a window, but {self.scheme.type} ignores time. "
                    "Remove it, or use Expanding"
                )
        return self

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        owners: dict[str, Key] = {}
        for name, key, *_ in self.features:
            if name in owners:
                raise ValueError(
                    f"the keys {owners[name].columns} and {key.columns} both give a feature "
                    f"named '{name}'. Drop one, or rename it with Key(..., name=)"
                )
            if name in self.columns or ":" in name:
                raise ValueError(
                    f"the feature name '{name}' has a colon or is the name of an input column. "
                    "Rename the statistic, or the key with Key(..., name=)"
                )
            owners[name] = key
        return self
