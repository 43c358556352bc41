"""A container's limits, and the temporary files of processes that die."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from feast_encodings.common import machine, scratch
from repos import run

REPORT = """
import json
from feast_encodings.common import database
from feast_encodings.common import parallel
from feast_encodings.execute.local import Local
from feast_encodings.lifecycle.settings import Settings

((sql,),) = database.connect(None).sql("SELECT current_setting('threads')").fetchall()
threads = {parallel.threads()._max_workers, Local(10**11).threads, sql}
print(json.dumps([Settings().memory, max(threads)]))
"""
V1 = """mkdir cpu memory; echo 1000000000 > memory/memory.limit_in_bytes
echo 100000 > cpu/cpu.cfs_quota_us; echo 100000 > cpu/cpu.cfs_period_us
printf '2:memory:/\\n1:cpu:/\\n' > own"""
V2 = "echo 1000000000 > memory.max; echo 100000 100000 > cpu.max; echo 0::/ > own"
V2_NESTED = f"mkdir job; (cd job; {V2}); echo 0::/job > own"
many_cores = pytest.mark.skipif(machine.cores() < 2, reason="one core is all there is")


@many_cores
@pytest.mark.parametrize("files", [V1, V2, V2_NESTED], ids=["v1", "v2", "nested"])
def test_defaults_follow_the_cgroup(files):
    """The process gets mounts of its own, where the kernel's files tell of 1 GB and one core."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if run("sh", "-c", '"$@"', "-", *private, "true", check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    script = f"""mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; {files}
        mount --bind own /proc/$$/cgroup; exec "$@" """
    report = run(*private, script, "-", sys.executable, "-c", REPORT).stdout
    assert json.loads(report) == [pytest.approx(500_000_000, rel=0.001), 1]


@many_cores
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
def test_threads_follow_the_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert json.loads(run(sys.executable, "-c", pin + REPORT).stdout)[1] == 1


def test_serving_asks_for_no_limits_and_no_scratch(repo):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply()
    repo.materialize()
    with (
        patch.object(machine, "_detected", side_effect=AssertionError),
        patch.object(scratch, "home", side_effect=AssertionError),
    ):
        found = repo.fresh_store().get_online_features(["risk:k_mean"], [{"k": "a"}])
    assert found.to_dict()["k_mean"] == [1]


SPILL = """
import sys
import pyarrow as pa
from feast_encodings.common.database import connect
from feast_encodings.execute.executor import Message
from feast_encodings.execute.local import Local

executor, connection = Local(8), connect(20_000_000, threads=1)
executor.start([lambda: [Message(0, (), "", pa.table({"n": [1]}))]], [0])
connection.execute("CREATE TABLE t AS SELECT hash(range) FROM range(4000000)")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@contextmanager
def spilling():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SPILL], **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def spilled(folder):
    return {path.suffix for path in folder.rglob("*.*")}


def test_only_a_dead_process_loses_its_folder(temporary):
    with spilling() as process:
        process.send_signal(signal.SIGSTOP)
        assert scratch.remove_abandoned() == []
        assert spilled(temporary) == {".arrow", ".tmp"}
    left = list(temporary.iterdir())
    assert scratch.remove_abandoned() == left != []
    assert not list(temporary.iterdir())


def test_the_next_run_cleans_up_after_a_kill_and_after_itself(temporary):
    with spilling():
        pass
    assert spilled(temporary)
    run(sys.executable, "-c", SPILL, input="")
    assert not list(temporary.iterdir())


def test_a_process_that_is_up_already_cleans_up_when_it_materializes(temporary, repo):
    repo.write({"k": ["a"], "y": [1]})
    repo.apply()
    scratch.home()
    with spilling():
        pass
    repo.materialize()
    assert list(temporary.iterdir()) == [scratch.home()]


def test_a_forked_process_leaves_its_parents_folder(temporary):
    script = """
import os, sys
from feast_encodings.common import scratch
home = scratch.home()
if not os.fork():
    sys.exit(scratch.home() == home)
assert os.wait()[1] == 0 and home.exists()"""
    run(sys.executable, "-c", script)


def test_a_folder_swept_before_it_is_locked_is_replaced(temporary):
    make, swept = tempfile.mkdtemp, []

    def overtaken(**options):
        path = make(**options)
        swept.extend([] if swept else scratch.remove_abandoned())
        return path

    with patch.object(tempfile, "mkdtemp", overtaken):
        assert scratch.home().exists()
    assert len(swept) == 1
    assert scratch.remove_abandoned() == []


def test_a_link_is_not_followed(temporary, tmp_path):
    (target := tmp_path / "kept").mkdir()
    Path(f"{scratch.home()}-link").symlink_to(target)
    assert scratch.remove_abandoned() == []
    assert os.listdir(target) == []
