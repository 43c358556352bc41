"""Which state is kept from one cutoff to the next, so that its labels need not be read again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.evidence import Level, Scope
from feast_encodings.definitions.keys import Columns
from feast_encodings.definitions.measures import Measure
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.definitions.statistics.code import Code
from feast_encodings.definitions.target import Target
from feast_encodings.errors import DefinitionError
from feast_encodings.kernel.formulas import Formulas, formulas_of, needs_by_key
from feast_encodings.plan.final import final_terms

#: What one summary is of: a key, or () for all labels together, and a scope.
Subject = tuple[Columns, Scope]


def measures_by_subject(
    formulas: Mapping[Columns, Formulas], target: Target
) -> dict[Subject, Sequence[Measure]]:
    found = {(key, s): m for key, needs in needs_by_key(formulas) for s, m in needs.items()}
    for (key, scope), measures in list(found.items()) if target.event_id else ():
        if not (key or scope.horizon.window) and all(measure.of_cells for measure in measures):
            parts = by_category(scope, list(formulas))
            found[parts] = list(dict.fromkeys([*found.get(parts, ()), *measures]))
    return found


def by_category(overall: Scope, keys: Sequence[Columns]) -> Subject:
    """Where overall state is pooled from, when a revised label cannot be subtracted from it."""
    return keys[0], replace(overall, level=Level.CATEGORY)


def check_rolls(encoding: Encoding) -> Expanding:
    """Gives the scheme, or raises unless a category's state holds until it gets another label,
    and a read can finish it."""
    scheme = encoding.scheme
    if not (isinstance(scheme, Expanding) and scheme.every):
        raise DefinitionError("only a view with Expanding(every=...) can be followed. Give it one.")
    for name, each in (
        pair for key in encoding.keys for pair in encoding.statistics_of(key).items()
    ):
        is_numbered = isinstance(each, Code) and each.uses_vocabulary
        if is_numbered or each.horizon.window or not each.is_mergeable:
            raise DefinitionError(
                f"'{name}', which is {each.summary}, cannot be followed: quantiles, windows and "
                "codes numbered by appearance cannot be merged. Move it to a view of its own."
            )
    for formulas in formulas_of(final_terms(encoding)[0], encoding.target).values():
        formulas.program()
    return scheme
