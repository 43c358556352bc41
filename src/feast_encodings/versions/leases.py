"""Keeping `gc` and writers apart, with nothing but files that expire.

Each side announces itself before it looks for the other, so they cannot both miss each other. A
lease is an empty file with all that it says in its name, so that `gc` can run on a full disk.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from feast_encodings.versions.folder import Folder
from feast_encodings.versions.process import has_ended, this_process

#: Seconds after which a lease that was not renewed is taken for that of a dead process.
LIFETIME = 60.0


class Lease:
    def __init__(self, folder: Folder, role: str) -> None:
        self._folder, self.stem = folder, f"{role}-{this_process()}-{uuid.uuid4().hex[:12]}"
        self._lock, self._lapsed = threading.RLock(), False
        self._name, self._renewed = self._announce()

    @property
    def is_fresh(self) -> bool:
        """By this process's own clock, no one can have taken it for dead."""
        return not self._lapsed and time.time() - self._renewed < LIFETIME * 0.75

    def has_lapsed(self) -> bool:
        """Whether this process was ever paused so long that `gc` may have run. If so, it waits
        for that to end."""
        with self._lock:
            if self.is_fresh and self._folder.has(self._name):
                return False
            self.renew()
        _wait_for_gc(self._folder)
        return True

    def renew(self) -> None:
        with self._lock:
            earlier, self._lapsed = self._name, not (self.is_fresh and self._folder.has(self._name))
            self._name, self._renewed = self._announce()
            self._folder.remove({earlier} - {self._name})

    def release(self) -> None:
        self._folder.remove([self._name])

    def _announce(self) -> tuple[str, float]:
        now = time.time()
        self._folder.touch(name := f"{self.stem}-{now:.3f}")
        return name, now


@dataclass(frozen=True)
class Leases:
    folder: Folder

    @contextmanager
    def writing(self) -> Iterator[Lease]:
        with self._held("writer") as lease:
            _wait_for_gc(self.folder)
            yield lease

    @contextmanager
    def collecting(self) -> Iterator[Lease | None]:
        """None if a writer is at work, and so no file may be removed."""
        with self._held("collector") as lease:
            yield None if _is_alive(self.folder, "writer") else lease

    @contextmanager
    def following(self) -> Iterator[Lease | None]:
        """None if another follower is at work."""
        with self._held("follower") as lease:
            yield None if _is_alive(self.folder, "follower", but=lease.stem) else lease

    def has_follower(self) -> bool:
        """It writes nothing, so that those who may only read can ask."""
        return any(name.startswith("follower") and _holds(name) for name in self.folder.names())

    @contextmanager
    def _held(self, role: str) -> Iterator[Lease]:
        lease, done = Lease(self.folder, role), threading.Event()

        def keep_renewing() -> None:
            while not done.wait(LIFETIME / 6):
                with suppress(OSError):
                    lease.renew()

        renewer = threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        try:
            yield lease
        finally:
            done.set()
            renewer.join()
            lease.release()


def _wait_for_gc(folder: Folder) -> None:
    while _is_alive(folder, "collector"):
        time.sleep(0.1)


def _is_alive(folder: Folder, role: str, but: str = "-") -> bool:
    """It also clears away the leases of the dead."""
    for name in (n for n in folder.names() if n.startswith(role) and not n.startswith(but)):
        if _holds(name):
            return True
        folder.remove([name])
    return False


def _holds(lease: str) -> bool:
    match lease.split("-"):
        case _, process, _, renewed:
            return not has_ended(process) and time.time() - float(renewed) < LIFETIME
    return False
