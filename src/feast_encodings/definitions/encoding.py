"""A whole definition: all that decides the values, apart from the data."""

from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from feast_encodings.definitions import limits
from feast_encodings.definitions.evidence import ALL_HISTORY
from feast_encodings.definitions.features import Feature
from feast_encodings.definitions.keys import AnyKey, Bins, Key, with_ancestors
from feast_encodings.definitions.model import Model, Name
from feast_encodings.definitions.schemes import Expanding, Scheme
from feast_encodings.definitions.statistics.base import AnyStatistic, Statistic
from feast_encodings.definitions.target import Target


class Created(Model):
    """The source's `created_timestamp_column`, and what becomes of a row that was created late."""

    column: Name
    late: Literal["refuse", "hide", "backfill"] = "refuse"


class Encoding(Model):
    keys: tuple[AnyKey, ...] = Field(min_length=1, max_length=limits.FEATURES_IN_VIEW)
    target: Target
    scheme: Scheme
    statistics: dict[Name, AnyStatistic] = Field(min_length=1)
    where: Name | None = None
    created: Created | None = None
    #: The name of the PushSource whose rows count beside the batch source's.
    push_source: Name | None = None

    @property
    def features(self) -> list[Feature]:
        features = []
        for key in self.keys:
            for name, statistic in self.statistics_of(key).items():
                stem, variants = f"{key.prefix}_{name}", statistic.variants(self.target)
                if variants is None:
                    features.append(Feature(stem, key, statistic))
                for variant, suffix in enumerate(variants or ()):
                    features.append(Feature(f"{stem}_{suffix}", key, statistic, variant))
                if len(features) > limits.FEATURES_IN_VIEW:
                    raise ValueError(
                        f"a view may have {limits.FEATURES_IN_VIEW:,} features. Split it"
                    )
        return features

    def reads_as(self, other: "Encoding") -> bool:
        """Whether both take the same labels from a source, and check them alike."""

        def reading(of: Encoding) -> object:
            binary = any(feature.statistic.needs_binary_labels for feature in of.features)
            columns = list(of.category_columns.items()), of.scheme.columns
            dates = of.push_source, of.created_column, of.created, of.created_column and of.scheme
            return of.target, of.where, columns, dates, binary

        return reading(self) == reading(other)

    def statistics_of(self, key: Key) -> dict[str, Statistic]:
        return key.statistics or self.statistics

    @property
    def key_columns(self) -> list[str]:
        """As labels and versions name them."""
        return list(dict.fromkeys(c for key in self.keys for level in key.levels for c in level))

    @property
    def bins(self) -> dict[str, Bins]:
        """By their name among `key_columns`."""
        keys = (each for key in self.keys for each in key.lineage if each.bins)
        found = (Bins(*pair) for key in keys for pair in (key.bins or {}).items())
        return {bins.name: bins for bins in found}

    def column_for(self, name: str) -> str:
        """The column of a source or a request that a key's column is taken from."""
        return bins.column if (bins := self.bins.get(name)) else name

    @property
    def category_columns(self) -> dict[str, str]:
        """The columns of labels whose values are matched and not measured, each with its role."""
        event = {self.target.event_id: "event_id"} if self.target.event_id else {}
        return {**event, **self.scheme.columns, **dict.fromkeys(self.key_columns, "a key")}

    @property
    def columns(self) -> dict[str, str]:
        """The source columns that it reads, each with its role."""
        created = {self.created_column: "created_timestamp_column"} if self.created_column else {}
        return {**created, **self._matched, **self.target.columns}

    @property
    def created_column(self) -> str | None:
        """If it is read. A fitted scheme ignores time, so nothing is late for it."""
        needed = ("hide", "refuse") if isinstance(self.scheme, Expanding) else ("hide",)
        return self.created.column if self.created and self.created.late in needed else None

    @property
    def _matched(self) -> dict[str, str]:
        return {self.column_for(name): role for name, role in self.category_columns.items()}

    @field_validator("target", mode="before")
    @classmethod
    def _a_column_is_a_target(cls, target: object) -> object:
        return Target(target) if target is None or isinstance(target, str) else target

    @field_validator("keys", mode="before")
    @classmethod
    def _keys_are_a_list(cls, keys: object) -> object:
        if isinstance(keys, str | set | frozenset):
            raise ValueError("pass a list, such as ['carrier', ('origin', 'dest')]")
        return keys

    @field_validator("scheme")
    @classmethod
    def _a_row_is_its_event(cls, scheme: Scheme, fields: ValidationInfo) -> Scheme:
        """Or a row could see another revision of its own label."""
        event_id = getattr(fields.data.get("target"), "event_id", None)
        is_other = event_id and not isinstance(scheme, Expanding)
        return scheme.with_(row_id=event_id) if is_other else scheme

    @field_validator("keys")
    @classmethod
    def _parents_are_linked(cls, keys: tuple[Key, ...]) -> tuple[Key, ...]:
        return tuple(with_ancestors(key, keys) for key in keys)

    @model_validator(mode="after")
    def _labels_cannot_leak(self) -> Self:
        target = self.target
        if role := self._matched.get(target.column or ""):
            raise ValueError(
                f"the target '{target.column}' is also {role}, so each row's encoding would "
                "give away its label. Use another column"
            )
        if isinstance(self.scheme, Expanding) and not target.is_dated:
            raise ValueError(
                f"Expanding must know when a label in '{target.column}' became known, or training "
                "sees labels that serving would not have had. Give the Target known_at='column' "
                "or delay=timedelta(...); delay=timedelta(0) means at once"
            )
        return self

    @model_validator(mode="after")
    def _statistics_fit(self) -> Self:
        for name, statistic in (s for key in self.keys for s in self.statistics_of(key).items()):
            if statistic.reads_labels and self.target.column is None:
                raise ValueError(
                    f"'{name}' needs labels, and there is no target. Pass one, or statistics of "
                    "Count, Frequency and Code alone"
                )
            if refusal := statistic.refusal(self.target):
                raise ValueError(f"'{name}' does not fit the target: {refusal}")
            if statistic.horizon != ALL_HISTORY and not isinstance(self.scheme, Expanding):
                raise ValueError(
                    f"'{name}' has a half_life, a memory or a window, but {self.scheme.type} "
                    "ignores time. Remove it, or use Expanding"
                )
        return self

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        owners: dict[str, Key] = {}
        inputs = self.columns
        for name, key in ((feature.name, feature.key) for feature in self.features):
            if name in owners:
                raise ValueError(
                    f"the keys {owners[name].columns} and {key.columns} both give a feature "
                    f"named '{name}'. Drop one, or rename it with Key(..., name=)"
                )
            if name in inputs or ":" in name:
                raise ValueError(
                    f"the feature name '{name}' has a colon or is the name of an input column. "
                    "Rename the statistic, or the key with Key(..., name=)"
                )
            owners[name] = key
        return self
