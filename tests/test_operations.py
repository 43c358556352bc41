"""Any sequence of operations and mishaps, against a brute-force model of what must be served."""

import random
import shutil
import sqlite3
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from unittest.mock import patch

import pandas as pd
import pytest
from feast import FileSource

from feast_encodings import Count, DriftError, Expanding, Mean, VersionError
from feast_encodings.versions import ledger, pages
from repos import DAY, assert_close, day

KEYS = ["a", "b", "c"]
SOURCE = FileSource(path="events", timestamp_field="event_timestamp")


@dataclass(frozen=True)
class Snapshot:
    """What a version is built from. A row is a key, a label and a day."""

    rows: tuple
    cutoff: int
    lag: int

    @property
    def seen(self):
        return [row for row in self.rows if row[2] < self.cutoff]

    def values(self):
        own = [[y for k, y, _ in self.seen if k == key] for key in KEYS]
        return [len(ys) for ys in own] + [sum(ys) / (len(ys) + 1) for ys in own]


@dataclass
class Folder:
    """What the artifact folder should hold."""

    versions: dict = field(default_factory=dict)
    #: The live version, last, and those that rollbacks return to.
    stack: list = field(default_factory=list)
    rejected: list = field(default_factory=list)
    #: Each state of the online store that it wrote or took over.
    knows: set = field(default_factory=set)


class World:
    def __init__(self, repo, seed):
        self.repo, self.random, self.today, self.lag = repo, random.Random(seed), 2, 0
        self.files, self.folder, self.pins = {}, Folder(), {}
        self.online = self.kept_folder = self.kept_online = None
        self.archive, self.happened = repo.path / "data/encodings", Counter()
        self.append()
        self.apply()

    def apply(self):
        scheme, statistics = Expanding(DAY, self.lag * DAY), {"n": Count(), "m": Mean(1, prior=0)}
        self.view = self.repo.apply(source=SOURCE, scheme=scheme, statistics=statistics)

    def row(self):
        return self.random.choice(KEYS), self.random.randrange(4), self.random.randrange(self.today)

    def save(self, name, rows):
        self.files[name] = rows
        frame = pd.DataFrame(rows, columns=["k", "y", "at"])
        self.repo.write(frame.assign(event_timestamp=frame["at"].map(day), id=0), f"events/{name}")

    def append(self):
        self.today += 1
        self.save(self.today, [self.row() for _ in range(4)])

    def restate(self):
        name = self.random.choice(list(self.files))
        self.save(name, [*self.files[name][1:], self.row()])

    def duplicate(self):
        rows = self.files[name := self.random.choice(list(self.files))]
        self.save(name, rows[:-1] if rows[-2:-1] == rows[-1:] else [*rows, rows[-1]])

    def lose_files(self):
        for name in self.random.sample(list(self.files), len(self.files) * 2 // 3):
            del self.files[name]
            (self.repo.path / f"events/{name}.parquet").unlink()

    def redefine(self):
        self.lag = 1 - self.lag
        self.apply()

    def refuses(self, call):
        """A folder that does not know what is online must change nothing until it takes over."""
        if self.online is None or self.online[0] in self.folder.knows:
            return False
        with pytest.raises(VersionError, match="does not know"):
            call()
        self.happened["refused"] += 1
        if self.random.random() < 0.7:
            assert self.repo.encodings.take_over("risk") == self.online[1]
            self.folder.knows.add(self.online[0])
        return True

    def serve_live(self):
        if self.folder.stack:
            version = self.folder.stack[-1]
            if self.online is None or self.online[1:] != (version, self.folder.versions[version]):
                self.online = self.random.random(), version, self.folder.versions[version]
                self.folder.knows.add(self.online[0])

    def materialize(self):
        def call():
            self.repo.store.materialize_incremental(day(end), ["risk"])

        end, folder = self.today - self.random.choice([0, 0, 0, 1]), self.folder
        if self.refuses(call):
            return
        rows = tuple(sorted(row for rows in self.files.values() for row in rows))
        new = Snapshot(rows, end - self.lag, self.lag)
        live = folder.versions[folder.stack[-1]] if folder.stack else None
        same_definition = live and live.lag == new.lag
        stays = (same_definition and live.cutoff > new.cutoff) or new in [live, *folder.rejected]
        if not stays and same_definition and len(new.seen) < len(live.seen) / 2:
            with pytest.raises(DriftError):
                call()
            self.happened["held back"] += 1
        else:
            call()
            version = self.repo.encodings.live("risk").id
            if stays and folder.stack[-1] == version:
                self.happened["stayed"] += 1
            else:
                # The same rows, cut into other files, may be a version of their own.
                assert not stays or new in [live, *folder.rejected]
                assert folder.versions.setdefault(version, new) == new
                folder.stack, folder.rejected = [*folder.stack, version], []
        self.serve_live()

    def rollback(self):
        def call():
            return self.repo.encodings.rollback("risk")

        folder = self.folder
        if self.refuses(call):
            return
        is_undone = folder.rejected and self.online and self.online[2] is folder.rejected[-1]
        if is_undone:  # by a restored online store, so the same rollback is made again
            assert call().id == folder.stack[-1]
        elif len(folder.stack) < 2 or folder.stack[-2] not in folder.versions:
            with pytest.raises(VersionError, match="nothing to roll back to|has no version"):
                call()
            return
        else:
            folder.rejected.append(folder.versions[folder.stack.pop()])
            assert call().id == folder.stack[-1]
            self.happened["rolled back"] += 1
        self.serve_live()

    def pin(self):
        if self.folder.stack and len(self.pins) < 2:
            name, version = f"pin{len(self.pins)}", self.folder.stack[-1]
            self.repo.store.apply([self.view.pin(version, name=name)])
            self.pins[name], self.kept_online = (version, self.folder.versions[version]), None

    def gc(self):
        for version in self.repo.encodings.gc("risk", keep=1).versions:
            assert version not in self.folder.stack[-1:]
            self.folder.versions.pop(version, None)

    def back_up(self):
        shutil.rmtree(self.repo.path / "backup", ignore_errors=True)
        self.archive.mkdir(exist_ok=True)
        shutil.copytree(self.archive, self.repo.path / "backup")
        self.copy_online("data/online.db", "online.backup")
        self.kept_folder, self.kept_online = deepcopy(self.folder), [self.online]

    def lose_folder(self):
        shutil.rmtree(self.archive, ignore_errors=True)
        self.folder = Folder()

    def restore_folder(self):
        if self.kept_folder:
            self.lose_folder()
            shutil.copytree(self.repo.path / "backup", self.archive)
            self.folder = deepcopy(self.kept_folder)

    def restore_online(self):
        if self.kept_online:
            self.copy_online("online.backup", "data/online.db")
            (self.online,) = self.kept_online

    def copy_online(self, source, destination):
        one, other = (sqlite3.connect(self.repo.path / name) for name in (source, destination))
        one.backup(other)

    def check(self):
        served = {"risk": self.online[2]} if self.online else {}
        for view, snapshot in (served | {n: s for n, (_, s) in self.pins.items()}).items():
            found = self.repo.online({"k": KEYS}, [f"{view}:k_n", f"{view}:k_m"])
            assert_close(found["k_n"] + found["k_m"], snapshot.values(), view)

    def check_training(self):
        """A pin gives its own values, or an error if its version is lost: never other values."""
        rows = {"k": KEYS, "event_timestamp": day(999)}
        for name, (version, snapshot) in self.pins.items():
            try:
                found = self.repo.offline(rows, [f"{name}:k_n", f"{name}:k_m"])
                assert_close([*found.k_n, *found.k_m], snapshot.values(), name)
            except VersionError:
                assert self.happened["lose_folder"] or self.happened["restore_folder"], version


STEPS = {
    "materialize": 12,
    "append": 6,
    "rollback": 3,
    **dict.fromkeys(["restate", "duplicate", "gc", "back_up", "check_training"], 2),
    **dict.fromkeys(["redefine", "pin", "lose_files", "restore_folder", "restore_online"], 1),
    "lose_folder": 0.5,
}


@pytest.mark.parametrize("seed", range(4))
def test_what_is_served_is_what_the_model_says(repo, seed):
    repo.configure(encodings={"online_refresh": 0})
    world = World(repo, seed)
    with patch.object(ledger, "ENTRIES_KEPT", 4), patch.object(pages, "IN_MANIFEST", 2):
        for step in world.random.choices(list(STEPS), list(STEPS.values()), k=80):
            print(step)
            world.happened[step] += 1
            getattr(world, step)()
            world.check()
    world.check_training()
