"""Categories that a user lists in a definition."""

from collections.abc import Mapping, Sequence

from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.statistics.code import Category
from feast_encodings.errors import DefinitionError
from feast_encodings.keys.kinds import Kind
from feast_encodings.keys.tokens import NO_CATEGORY, cross, tokens_of


def declared_numbers(
    categories: Sequence[Category], columns: Columns, kinds: Mapping[str, Kind]
) -> dict[bytes, int]:
    numbers: dict[bytes, int] = {}
    for category in categories:
        values = category if isinstance(category, tuple) else (category,)
        tokens = [tokens_of(c, [v], kinds[c])[0] for c, v in zip(columns, values, strict=False)]
        if len(values) != len(columns) or NO_CATEGORY in tokens or cross(tokens) in numbers:
            raise DefinitionError(
                f"the declared category {category!r} repeats another, or can never match "
                f"{', '.join(f'{c!r} ({kinds[c]})' for c in columns)}. Fix it, or give each key "
                "its own with Key(..., statistics=)."
            )
        numbers[cross(tokens)] = len(numbers) + 1
    return numbers
