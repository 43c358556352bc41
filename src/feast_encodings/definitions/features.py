"""A view's features, and the terms that the engine computes for them.

Most features are one term. Under a hierarchy, each level below the root has two more, so that
value = own + share x the parent's value holds for any pair of a child and a parent.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from feast_encodings.definitions.keys import Columns, Key
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.definitions.statistics.code import Code


class Part(StrEnum):
    VALUE = "value"
    OWN = "own"
    SHARE = "share"


@dataclass(frozen=True)
class Term:
    """A number for each category of `columns`."""

    name: str
    columns: Columns
    statistic: Statistic
    label_class: int | None = None
    part: Part = Part.VALUE
    is_leaf: bool = True


@dataclass(frozen=True)
class Feature:
    """`variant` counts the features of a statistic that has several: its classes, or its digits."""

    name: str
    key: Key
    statistic: Statistic
    variant: int | None = None

    @cached_property
    def code(self) -> Code | None:
        """Kept, as every online read asks, and pydantic makes `isinstance` slow."""
        return self.statistic if isinstance(self.statistic, Code) else None

    @cached_property
    def columns(self) -> Columns:
        levels = self.key.levels if self.statistic.inherits else [self.key.grouping]
        return tuple(dict.fromkeys(column for level in reversed(levels) for column in level))

    @cached_property
    def terms(self) -> list[Term]:
        statistic, levels = self.statistic, self.key.levels
        if isinstance(statistic, Code):
            number = Term(f"{':'.join(levels[-1])}:ordinal", levels[-1], Code("ordinal"))
            return [number] if statistic.uses_vocabulary else []
        if len(levels) == 1 or not statistic.inherits:
            return [Term(self.name, levels[-1], statistic, self.variant)]
        terms = [Term(f"{self.name}:0", levels[0], statistic, self.variant, is_leaf=False)]
        for depth, columns in enumerate(levels[1:], 1):
            for part in (Part.OWN, Part.SHARE):
                name, is_leaf = f"{self.name}:{depth}:{part}", depth == len(levels) - 1
                terms.append(Term(name, columns, statistic, self.variant, part, is_leaf))
        return terms


def terms_of(features: list[Feature]) -> dict[Columns, list[Term]]:
    """The distinct terms, by the columns whose categories they describe."""
    grouped: dict[Columns, list[Term]] = {}
    for term in {term.name: term for feature in features for term in feature.terms}.values():
        grouped.setdefault(term.columns, []).append(term)
    return grouped
