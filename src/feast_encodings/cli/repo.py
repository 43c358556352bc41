"""Opening the feature repo, with progress on the terminal."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from feast_encodings.errors import RequestError

if TYPE_CHECKING:
    from feast_encodings.plugin import Encodings


@dataclass(frozen=True)
class Repo:
    path: Path
    config: Path

    @contextmanager
    def encodings(self) -> Iterator["Encodings"]:
        if not self.config.is_file():
            raise RequestError(
                f"There is no {self.config}. Run this in a feature repo, or pass -c DIR."
            )
        gc.disable()  # collecting takes a third of the time of importing Feast
        from feast import FeatureStore
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        from feast_encodings.plugin import Encodings

        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # DuckDB aborts the process if its module is never freed
        console = Console(stderr=True)
        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
        )
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("Opening the repo", total=None)

            def progress(step: str, done: int, total: int | None) -> None:
                bar.update(task, description=step, completed=done, total=total)

            store = FeatureStore(repo_path=str(self.path), fs_yaml_file=self.config)
            yield Encodings(store, progress=progress)
