"""What `suggest` found, as a view and as the code for it."""

import html
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from feast import FeatureView
from feast.data_source import DataSource

import feast_encodings
from feast_encodings.common.display import Tabular
from feast_encodings.definitions import Key
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.definitions.model import written
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.plugin.registration.declaration import Declaration, dump_source, load_source
from feast_encodings.plugin.registration.presentation import own_tags
from feast_encodings.plugin.registration.view import EncodingView, own_description

if TYPE_CHECKING:
    from feast_encodings.analysis.suggest import Evidence


@dataclass(frozen=True, repr=False)
class Suggestion(Tabular):
    """`view` is not applied yet. It has the name and the source of the one that was given."""

    view: EncodingView
    code: str
    evidence: "Evidence"

    @classmethod
    def of(
        cls, given: FeatureView, declaration: Declaration, encoding: Encoding, evidence: "Evidence"
    ) -> "Suggestion":
        source = given.stream_source or load_source(declaration.source or {})
        late = encoding.created and encoding.created.late
        others = {
            "push_source": None,
            "created": None if late == "refuse" else late,
            "max_drift": declaration.max_drift,
            "ttl": declaration.ttl if isinstance(encoding.scheme, Expanding) else None,
            "listable": declaration.listable or None,
            "description": own_description(given) or None,
            "tags": own_tags(given) or None,
            "owner": given.owner or None,
        }
        options: dict[str, Any] = {
            name: value
            for name, value in (dict(iter(encoding)) | others).items()
            if value is not None
        }
        view = EncodingView(name=given.name, source=source, **options)
        return cls(view, _code(given.name, source, options), evidence)

    def to_df(self) -> pd.DataFrame:
        return self.evidence.to_df()

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<pre>{html.escape(repr(self))}</pre>"

    def __repr__(self) -> str:
        found = self.evidence
        lines = [
            f"{found.metric} on later periods: {found.score:.4g}. As given: {found.as_given:.4g}. "
            f"With no encoding: {found.without_encodings:.4g}.",
            *(f"Refreshed every {each.every}: {each.score:.4g}." for each in found.faster),
            *found.notes,
        ]
        return "".join(f"# {line}\n" for line in lines) + self.code


def _code(name: str, source: DataSource, options: dict[str, Any]) -> str:
    imports, call = _call_for(source)
    lines = [f"name={name!r},", f"source={call}"]
    for option, value in options.items():
        if option == "keys":
            lines += ["keys=[", *(f"    {line}" for key in value for line in _key_lines(key)), "],"]
        elif option == "statistics":
            lines += _statistics_lines(value)
        else:
            lines.append(f"{option}={written(value)},")
    variable = re.sub(r"\W|^(?=\d)", "_", name)
    body = f"{variable} = EncodingView(\n" + "".join(f"    {line}\n" for line in lines) + ")\n"
    ours = [each for each in feast_encodings.__all__ if re.search(rf"\b{each}\(", body)]
    imports = ["from datetime import timedelta"] * ("timedelta(" in body) + imports
    return "\n".join([*imports, f"from feast_encodings import {', '.join(ours)}", "", body])


def _key_lines(key: Key) -> Iterator[str]:
    columns = repr(key.columns if len(key.columns) > 1 else key.columns[0])
    options = [f"{n}={written(v)}" for n, v in key if v and n not in ("columns", "statistics")]
    if key.statistics:
        inside = [f"{each}," for each in (columns, *options)] + _statistics_lines(key.statistics)
        yield from ["Key(", *(f"    {line}" for line in inside), "),"]
    else:
        yield f"Key({', '.join([columns, *options])})," if options else f"{columns},"


def _statistics_lines(statistics: dict[str, Any]) -> list[str]:
    return ["statistics={", *(f"    {n!r}: {written(s)}," for n, s in statistics.items()), "},"]


def _call_for(source: DataSource) -> tuple[list[str], str]:
    """Any import, and the call that makes this source, if its attributes are enough to tell."""
    make = type(source)
    found = ((name, getattr(source, name, None)) for name in inspect.signature(make).parameters)
    options = {name: value for name, value in found if value and isinstance(value, str | dict)}
    if options.get("name") == options.get("path"):
        options.pop("name", None)
    with suppress(Exception):  # each kind of source refuses missing arguments in its own way
        if dump_source(make(**options)) == dump_source(source):  # type: ignore[arg-type]
            home = "feast" if make.__name__ == "FileSource" else make.__module__
            imports = [f"from {home} import {make.__name__}"] * (not home.startswith("feast_enc"))
            return (
                imports,
                f"{make.__name__}({', '.join(f'{n}={v!r}' for n, v in options.items())}),",
            )
    return [], "source,  # the one that the view has now"
