"""Materializing all the views of one command, so that a failure stops none of the others.

Left to itself Feast stops at the first. But it hands every view at once to a compute engine that
`supports_batch`, and raises only when that returns. So this stands in front of the repo's engine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from feast import FeatureViewState
from feast.infra.common.materialization_job import (
    MaterializationJob,
    MaterializationJobStatus,
    MaterializationTask,
)
from feast.infra.compute_engines.base import ComputeEngine
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.registry.base_registry import BaseRegistry

from feast_encodings.common import scratch
from feast_encodings.errors import EncodingError, RequestError, about
from feast_encodings.plugin.source import declaration_of
from feast_encodings.plugin.workspace import Workspace

#: By the view's name.
Failures = dict[str, BaseException]


@dataclass(frozen=True)
class Materializer:
    engine: ComputeEngine
    workspace: Workspace

    supports_batch = True
    #: Feast then records no intervals. Ordinary views' are recorded here; encodings have a ledger.
    applies_materialization = True

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "engine"), name)

    def materialize(
        self,
        registry: BaseRegistry,
        tasks: MaterializationTask | list[MaterializationTask],
        **options: Any,
    ) -> list[MaterializationJob]:
        if isinstance(tasks, MaterializationTask):  # from `materialize_single_feature_view`
            if not declaration_of(tasks.feature_view):
                return self.engine.materialize(registry, tasks, **options)
            return _jobs([tasks], self._encode(registry, tasks))
        scratch.remove_abandoned()
        encodings = [task for task in tasks if declaration_of(task.feature_view)]
        ordinary = [task for task in tasks if not declaration_of(task.feature_view)]
        if ordinary and self.engine.supports_batch:
            failures = _caught(ordinary, partial(self._hand_on, registry, ordinary, **options))
        else:
            failures = self._in_turn(registry, ordinary)
        for task in encodings:
            failures |= _caught([task], partial(self._encode, registry, task))
        return _jobs(tasks, failures)

    def _in_turn(self, registry: BaseRegistry, tasks: list[MaterializationTask]) -> Failures:
        """Feast has marked every view MATERIALIZING, which stops its reads. One that was served
        keeps the mark for its own turn only, as it does without the plugin."""
        served = {
            view.name
            for view in (task.feature_view for task in tasks)
            if view.state == FeatureViewState.MATERIALIZING and view.materialization_intervals
        }

        def mark(task: MaterializationTask, state: FeatureViewState) -> None:
            if task.feature_view.name in served and task.feature_view.state != state:
                task.feature_view.state = state
                registry.apply_feature_view(task.feature_view, task.project)

        for task in tasks[1:]:
            mark(task, FeatureViewState.AVAILABLE_ONLINE)
        failures: Failures = {}
        for task in tasks:
            mark(task, FeatureViewState.MATERIALIZING)
            if failed := _caught([task], partial(self._hand_on, registry, [task])):
                mark(task, FeatureViewState.AVAILABLE_ONLINE)
                failures |= failed
        return failures

    def _hand_on(
        self, registry: BaseRegistry, tasks: list[MaterializationTask], **options: Any
    ) -> Failures:
        given = tasks if self.engine.supports_batch else tasks[0]
        jobs, failures = self.engine.materialize(registry, given, **options), {}
        for task, job in zip(tasks, jobs, strict=True):
            view = task.feature_view
            if job.status() == MaterializationJobStatus.ERROR:
                failures[view.name] = job.error() or RuntimeError(f"job {job.job_id()} failed")
            elif not self.engine.applies_materialization:
                registry.apply_materialization(view, task.project, task.start_time, task.end_time)
        return failures

    def _encode(self, registry: BaseRegistry, task: MaterializationTask) -> Failures:
        view, declaration = task.feature_view, declaration_of(task.feature_view)
        assert declaration
        with about(view.name):
            if declaration != declaration_of(registry.get_feature_view(view.name, task.project)):
                raise RequestError(
                    "--version names an earlier definition, which cannot be materialized. Use "
                    "`feast-encodings promote` to serve an earlier version."
                )
            opened = self.workspace.open(declaration, task.project, tags=view.tags)
            live = opened.materialize(task.end_time)
        print(f"{view.name}: {live.id} is live, with labels before {live.cutoff}.")
        return {}


def _caught(tasks: Sequence[MaterializationTask], work: Callable[[], Failures]) -> Failures:
    try:
        return work()
    except Exception as error:
        return {task.feature_view.name: error for task in tasks}


def _jobs(tasks: Sequence[MaterializationTask], failures: Failures) -> list[MaterializationJob]:
    """Feast raises only the first job's error, so each that failed has one that names them all."""
    error = next(iter(failures.values()), None)
    if len(failures) > 1:
        lines = (f"- {name}: {type(each).__name__}: {each}" for name, each in failures.items())
        error = EncodingError(
            f"{len(failures)} views failed, and any others were materialized.\n" + "\n".join(lines)
        )
        error.__cause__ = BaseExceptionGroup("the views' own errors", list(failures.values()))
    return [
        LocalMaterializationJob(name, MaterializationJobStatus.ERROR, error)
        if name in failures
        else LocalMaterializationJob(name, MaterializationJobStatus.SUCCEEDED)
        for name in (task.feature_view.name for task in tasks)
    ]
