"""Temporary files. Each process keeps its own in one folder of TMPDIR, and holds a lock in it.

The system drops the lock when the process dies, and not before. So unlike an age or a process id,
it tells a killed process from one that is paused or in another container.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = "feast-encodings-scratch-"
#: By process, because a forked one must not share its parent's, and by TMPDIR.
_homes: dict[tuple[int, str], tuple[Path, BinaryIO]] = {}


def folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=home())


def home() -> Path:
    """This process's folder, which goes when it exits."""
    key = os.getpid(), tempfile.gettempdir()
    while key not in _homes or not _homes[key][0].exists():
        remove_abandoned()
        path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        with suppress(BlockingIOError, FileNotFoundError):  # until locked, it looks abandoned
            made = path, _lock(path)
            atexit.register(_remove_own, key[0], *made)
            _homes[key] = made
    return _homes[key][0]


def remove_abandoned() -> list[Path]:
    """Remove the folders of processes that were killed, and name them."""
    removed = []
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # in use, another user's, or just removed
            if not path.is_symlink():
                with _lock(path):
                    shutil.rmtree(path)
                removed.append(path)
    return removed


def _lock(path: Path) -> BinaryIO:
    file = (path / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
            raise FileNotFoundError(file.name)  # its last holder removed it
    except OSError:
        file.close()
        raise
    return file


def _remove_own(owner: int, path: Path, lock: BinaryIO) -> None:
    with lock:
        if owner == os.getpid():
            shutil.rmtree(path, ignore_errors=True)
