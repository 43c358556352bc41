from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, Field, model_validator

from feast_encodings.definitions.evidence import Evidence
from feast_encodings.definitions.model import Scalar
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.definitions.target import Target

Category = Scalar | None | tuple[Scalar | None, ...]
Spelling = Literal["ordinal", "one_hot", "sum", "binary", "gray", "hash"]

# For each kind: the option that it needs, and the one that it may have.
_OPTIONS = {
    "ordinal": (None, "categories"),
    "one_hot": ("categories", None),
    "sum": ("categories", None),
    "binary": ("bits", "categories"),
    "gray": ("bits", "categories"),
    "hash": ("buckets", None),
}


class Code(Statistic):
    """A label-free code of the category. Categories are numbered from 1.

    Args:
        kind: How the number is spelled: "ordinal", "one_hot", "sum", "binary", "gray" or "hash".
        categories: Their order, also as `order`. By default, that of first appearance.
        bits: How many features "binary" and "gray" have.
        buckets: How many values "hash" has.

    >>> Code("gray", bits=3).spell(np.array([1, 2, 3, 0]), digit=2)
    array([1, 1, 0, 0])
    """

    reads_labels = False
    inherits = False

    kind: Spelling = Field(kw_only=False)
    categories: tuple[Category, ...] | None = Field(
        default=None, min_length=1, validation_alias=AliasChoices("categories", "order")
    )
    bits: int | None = Field(default=None, ge=1, le=52)
    buckets: int | None = Field(default=None, ge=1, le=2**52)

    if TYPE_CHECKING:  # what callers may pass, which is more than the fields hold

        def __init__(
            self,
            kind: Spelling,
            *,
            categories: Sequence[Category] | None = None,
            order: Sequence[Category] | None = None,
            bits: int | None = None,
            buckets: int | None = None,
        ) -> None: ...

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        needed, optional = _OPTIONS[self.kind]
        for option in ("categories", "bits", "buckets"):
            if option == needed and getattr(self, option) is None:
                raise ValueError(f"'{self.kind}' needs {option}=, so that its columns never change")
            if option not in (needed, optional) and getattr(self, option) is not None:
                raise ValueError(f"'{self.kind}' does not use {option}=. Remove it")
        declared = self.categories or ()
        if len(set(declared)) < len(declared):
            raise ValueError("categories has a value twice. Name each once")
        if self.kind == "sum" and len(declared) < 2:
            raise ValueError("'sum' compares categories with the last one. Declare two or more")
        if overflow := self.overflow(len(declared)):
            raise ValueError(overflow)
        return self

    @property
    def uses_vocabulary(self) -> bool:
        return self.categories is None and self.kind != "hash"

    def overflow(self, categories: int) -> str | None:
        if self.bits is None or categories < 2**self.bits:
            return None
        needed = categories.bit_length()
        return f"{categories:,} categories overflow {self.bits} bits. Use bits={needed} or more"

    def variants(self, target: Target) -> list[str] | None:
        if self.bits:
            return list(map(str, range(self.bits)))
        if self.categories is None or self.kind == "ordinal":
            return None
        names = ["_".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in self.categories]
        return names[:-1] if self.kind == "sum" else names

    def formula(self, seen: Evidence) -> str:
        """Whether the category has appeared. The engine puts its number in place of the 1."""
        return f"CAST({seen.at_least(1)} AS INTEGER)"

    def spell(self, numbers: NDArray[Any], digit: int) -> NDArray[Any]:
        """One feature of each category's number, which is 0 if it has none."""
        match self.kind:
            case "ordinal":
                return np.where(numbers > 0, numbers, -1)
            case "one_hot":
                return np.asarray(numbers == digit + 1, int)
            case "sum":
                is_last = numbers == len(self.categories or ())
                return np.asarray(np.where(is_last, -1, numbers == digit + 1))
            case "binary" | "gray":
                pattern = numbers ^ (numbers >> 1) if self.kind == "gray" else numbers
                return np.where(pattern & (1 << ((self.bits or 1) - 1 - digit)), 1, 0)
            case "hash":
                return numbers
