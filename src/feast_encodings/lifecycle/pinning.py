"""Finding or building the version that gives a training set again."""

from collections.abc import Callable
from datetime import UTC, datetime

from feast_encodings.definitions.clock import instant
from feast_encodings.definitions.schemes import Expanding
from feast_encodings.errors import RequestError
from feast_encodings.lifecycle.recipe import cutoff_at
from feast_encodings.lifecycle.training import Training
from feast_encodings.lifecycle.views import LiveView, PinnedView
from feast_encodings.versions.manifest import Version


def reproducing(
    view: LiveView | PinnedView, used: Training | None, last_time: Callable[[], int | None]
) -> Version:
    """`used` is what answered, if the set was exported. `last_time` gives its latest row's."""
    training, scheme = used or view.training(), view.encoding.scheme
    if training.version and training.frozen:
        return training.version
    assert isinstance(view, LiveView)
    assert isinstance(scheme, Expanding)
    time = last_time()
    needed = cutoff_at(
        scheme, datetime.now(UTC) if time is None else instant(time) - scheme.latency
    )
    newest = view.archive.newest()
    for version in (training.version, newest if newest and view.recipe.gave(newest) else None):
        if (
            version
            and version.cutoff >= needed
            and version.source.fingerprint == training.fingerprint
        ):
            return version
    # Rows that were pushed since are dated since, and so change nothing in it.
    if len({str(each.fingerprint).partition(":")[0] for each in (view.recipe, training)}) > 1:
        raise RequestError(
            "the source has changed since this training set was exported, so no version can give "
            "it again. Call pins() first, and then export it."
        )
    return view.build()
