"""Keeps Feast's lifecycle state off encoding views.

Feast refuses to read a view that is MATERIALIZING or GENERATED, because its rows may be half
written. An encoding's never are. But `?async=true` sets that state before a provider is called,
historical reads check it before one is, and no public call clears it. So the state is dropped
where Feast gives it to a view, be that from a request or from what the registry has stored.
"""

from collections.abc import Callable

from feast import FeatureView, FeatureViewState


class _State:
    """With no `__get__`, reading `view.state` is the plain look-up that it was."""

    def __init__(self, is_exempt: Callable[[FeatureView], bool]) -> None:
        self._is_exempt = is_exempt

    def __set__(self, view: FeatureView, state: FeatureViewState) -> None:
        vars(view)["state"] = FeatureViewState.STATE_UNSPECIFIED if self._is_exempt(view) else state


def keep_stateless(is_encoding: Callable[[FeatureView], bool]) -> None:
    """From now on, encoding views have no state. Others are as they were."""
    FeatureView.state = _State(is_encoding)  # type: ignore[assignment]
