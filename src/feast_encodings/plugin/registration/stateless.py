"""Keeps Feast's lifecycle state off encoding views.

Feast refuses to read a view that is MATERIALIZING or GENERATED, because its rows may be half
written. An encoding's never are. But `?async=true` sets that state before a provider is called,
historical reads check it before one is, and no public call clears it. So the state is dropped
where Feast gives it to a view, be that from a request or from what the registry has stored.
"""

from feast import FeatureView, FeatureViewState
from feast.data_source import DataSource


class _State:
    """With no `__get__`, reading `view.state` is the plain look-up that it was."""

    def __init__(self, exempt: type[DataSource]) -> None:
        self._exempt = exempt

    def __set__(self, view: FeatureView, state: FeatureViewState) -> None:
        is_exempt = type(getattr(view, "batch_source", None)) is self._exempt
        vars(view)["state"] = FeatureViewState.STATE_UNSPECIFIED if is_exempt else state


def keep_stateless(source: type[DataSource]) -> None:
    """From now on, views of this kind of source have no state. Others are as they were."""
    FeatureView.state = _State(source)  # type: ignore[assignment]
