"""The object that users put in a feature repo."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from operator import attrgetter
from typing import Any, Literal

from feast import FeatureView, Field, PushSource
from feast.data_source import DataSource
from feast.protos.feast.core.FeatureView_pb2 import FeatureView as FeatureViewProto
from feast.types import Float64, String

from feast_encodings.definitions import Expanding, Key, Mean, Target
from feast_encodings.definitions.encoding import Created, Encoding
from feast_encodings.definitions.model import Span, duration
from feast_encodings.definitions.schemes import Scheme
from feast_encodings.definitions.statistics.base import Statistic
from feast_encodings.errors import DefinitionError, about
from feast_encodings.plugin.registration import presentation
from feast_encodings.plugin.registration.declaration import Declaration, Pin, dump_source
from feast_encodings.plugin.source import EncodingSource, declaration_of
from feast_encodings.versions.archive import VERSION_ID

# A view's own `ttl` is in its declaration. With 0 here, Feast would print that it reads one year.
_ALL_HISTORY = timedelta(days=36_500)
_given = attrgetter("name", "description", "tags", "owner", "enabled", "online", "stream_source")


class DeclaredView(FeatureView):
    """Subclasses do not survive the registry, so all that matters is put in Feast's own fields."""

    def __init__(self, declaration: Declaration, **options: Any) -> None:
        if not re.fullmatch(r"\w[\w.-]*", declaration.view):
            raise DefinitionError("a name may have letters, digits, '_', '-' and '.'. Rename it.")
        options["description"] = options["description"] or presentation.description(declaration)
        super().__init__(
            name=declaration.view,
            source=EncodingSource.of(declaration),
            ttl=_ALL_HISTORY,
            **options,
        )
        # Or services and on-demand views would store it, and need the plugin to be listed.
        self.projection.batch_source = None
        self.declare(declaration, declaration.encoding)

    def declare(self, declaration: Declaration, encoding: Encoding | None) -> None:
        """A pin has no `encoding` until it is applied."""
        self.declaration = declaration
        self.tags = self.tags | presentation.tags(declaration, encoding)
        if encoding:
            self.entities = presentation.entities(encoding)
            self.entity_columns = [Field(name=name, dtype=String) for name in self.entities]
            # In place, because projections share the list.
            self.features[:] = [Field(name=f.name, dtype=Float64) for f in encoding.features]

    def __eq__(self, other: object) -> bool:
        """The rest follows from the tags. Feast would find that the sources' times differ."""
        return isinstance(other, FeatureView) and _given(self) == _given(other)

    __hash__ = FeatureView.__hash__

    @property
    def references(self) -> list[str]:
        """All its features, as retrieval takes them. A pin has none until it is applied."""
        return [f"{self.name}:{feature.name}" for feature in self.features]

    def __repr__(self) -> str:
        summary = presentation.description(self.declaration)
        return f"<{self.name}: {summary} {len(self.features)} features>"

    __str__ = __repr__

    @classmethod
    def from_proto(
        cls, feature_view_proto: FeatureViewProto, skip_udf: bool = False
    ) -> FeatureView:
        return FeatureView.from_proto(feature_view_proto, skip_udf)


class _PinnedView(DeclaredView):
    """Its features are the version's, which `feast apply` fills in from the manifest."""

    def __getitem__(self, names: list[str]) -> FeatureView:
        selection: FeatureView = super().__getitem__(names)  # type: ignore[no-untyped-call]
        selection.projection.features = [Field(name=name, dtype=Float64) for name in names]
        return selection


class EncodingView(DeclaredView):
    """Target statistics of `keys`, as Float64 features named `{key}_{statistic}`.

    Args:
        name: The view's, in the registry.
        source: A Feast data source with a `timestamp_field`, or a PushSource around one.
        keys: Columns, tuples of columns to cross, or Keys.
        target: A Target, or its column. With None, rows are counted without waiting for a label.
        scheme: Which labels a training row may see: Expanding, KFold, LeaveOneOut or Ordered.
        statistics: By name. HORIZONS is a good start; the default is {"mean": Mean()}.
        where: A DuckDB condition that picks the source's rows.
        created: If the source has a `created_timestamp_column` and rows that were created late,
            "hide" hides each until then, and "backfill" ignores the column.
        max_drift: A version that is further than this from the live one is not promoted.
        ttl: Under Expanding, values with an older cutoff are served with the status
            OUTSIDE_MAX_AGE. By default, once a whole refresh was missed.
        listable: Lets a process without this package list the view. In return, the offline
            server and scripts that push must import `feast_encodings.plugin` themselves.
        description, tags, owner: As in Feast.

    >>> from feast import FileSource
    >>> from feast_encodings import Count, Expanding
    >>> view = EncodingView(
    ...     name="delay_risk",
    ...     source=FileSource(path="flights.parquet", timestamp_field="scheduled_at"),
    ...     keys=["carrier", ("origin", "dest")],
    ...     target=Target("late", known_at="arrived_at"),
    ...     scheme=Expanding(every=timedelta(hours=1)),
    ...     statistics={"rate": Mean(), "n": Count()},
    ... )
    >>> view.references[:3]
    ['delay_risk:carrier_rate', 'delay_risk:carrier_n', 'delay_risk:origin_dest_rate']
    """

    def __init__(
        self,
        *,
        name: str,
        source: DataSource,
        keys: Sequence[str | tuple[str, ...] | Key],
        target: Target | str | None,
        scheme: Scheme,
        statistics: Mapping[str, Statistic] | None = None,
        where: str | None = None,
        created: Literal["hide", "backfill"] | None = None,
        max_drift: float | None = None,
        ttl: Span | None = None,
        listable: bool = False,
        description: str = "",
        tags: dict[str, str] | None = None,
        owner: str = "",
    ) -> None:
        with about(name):
            pushed = source if isinstance(source, PushSource) else None
            source = getattr(source, "batch_source", None) or source
            if not isinstance(source, DataSource) or not source.timestamp_field:
                raise DefinitionError(
                    "the source must be a Feast data source that names its event time, as in "
                    "FileSource(path=..., timestamp_field=...)."
                )
            self.encoding = Encoding(
                keys=keys,  # type: ignore[arg-type]
                target=target,  # type: ignore[arg-type]
                scheme=scheme,
                statistics={"mean": Mean()} if statistics is None else statistics,  # type: ignore[arg-type]
                where=where,
                created=_created(source, created),
                push_source=pushed.name if pushed else None,
            )
            if max_drift is not None and not (
                isinstance(max_drift, int | float) and max_drift >= 0
            ):
                raise DefinitionError(
                    f"max_drift={max_drift!r}. Pass a number from 0, such as 0.5."
                )
            ttl = None if ttl is None else duration("ttl", ttl)
            if ttl and not isinstance(scheme, Expanding):
                raise DefinitionError(f"{scheme.type} ignores time, so it never ages. Remove ttl.")
            declaration = Declaration(
                view=name,
                encoding=self.encoding,
                source=dump_source(source),
                max_drift=max_drift,
                ttl=ttl,
                listable=listable,
            )
            super().__init__(declaration, description=description, tags=tags, owner=owner)
            self.stream_source = pushed  # by which `push` finds the view

    def pin(self, version: str, *, name: str | None = None) -> FeatureView:
        """A view of one version, that never changes. It is named `{view}_{version}` by default."""
        return pin_of(self, version, name)


def own_description(view: FeatureView) -> str:
    """Empty unless the user wrote it."""
    declaration = declaration_of(view)
    is_ours = declaration and view.description == presentation.description(declaration)
    return "" if is_ours else view.description


def pin_of(
    view: FeatureView, version: str, name: str | None = None, *, of: str = ""
) -> FeatureView:
    """`of` names the view whose version it is, if `view` is a pin itself."""
    name = name or f"{view.name}_{version}"
    with about(name):
        if not isinstance(version, str) or not re.fullmatch(VERSION_ID, version):
            raise DefinitionError(f"{version!r} is not a version id. Pass one such as 'v1'.")
        origin, pin = declaration_of(view), Pin(view=of or view.name, version=version)
        return _PinnedView(
            Declaration(view=name, pin=pin, listable=bool(origin and origin.listable)),
            description=own_description(view),
            tags=presentation.own_tags(view),
            owner=view.owner,
        )


def _created(source: DataSource, late: Literal["hide", "backfill"] | None) -> Created | None:
    if late not in (None, "hide", "backfill"):
        raise DefinitionError(f"created={late!r}. Pass 'hide' or 'backfill'.")
    if column := source.created_timestamp_column:
        return Created(column=source.field_mapping.get(column, column), late=late or "refuse")
    if late:
        raise DefinitionError("created= needs a source with a created_timestamp_column. Add one.")
    return None
