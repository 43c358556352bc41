"""Telling for sure that a writer has died, which is possible on its own machine."""

import hashlib
import os
import socket
from contextlib import suppress
from functools import cache

import psutil


def this_process() -> str:
    return f"{_machine()}.{os.getpid()}"


def has_ended(process: str) -> bool:
    """False if it cannot be told from here."""
    machine, _, number = process.partition(".")
    try:
        return (
            machine == _machine() and psutil.Process(int(number)).status() == psutil.STATUS_ZOMBIE
        )
    except psutil.NoSuchProcess:
        return True


@cache
def _machine() -> str:
    """Equal only where process ids mean the same: containers can share a host's name."""
    parts = [socket.gethostname(), str(psutil.boot_time())]
    with suppress(OSError):
        parts.append(os.readlink("/proc/self/ns/pid"))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]
