"""Starts the command on several replicas: as threads, or under Debian's Open MPI or MPICH."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

MPIS = os.environ.get("SCULL_TEST_MPI", "").split()


class Launcher:
    def __init__(self, name, scull):
        self.name, self.scull = name, scull
        self.environment = os.environ | {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
        }

    def command(self, count):
        return [f"mpirun.{self.name}", "-n", str(count)]

    @contextlib.contextmanager
    def running(self, count, words):
        command = [self.scull, *words.split()]
        if self.name == "threads":
            command += ["--device", ",".join(["cpu"] * count)]
        else:
            command = self.command(count) + command
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=self.environment, text=True, **pipes
        ) as job:
            try:
                yield job
            finally:
                for pid in descendants(job.pid) if job.poll() is None else ():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, 9)
                job.kill()

    def __call__(self, count, words, status=0):
        with self.running(count, words) as job:
            out, err = job.communicate(timeout=300)
        assert job.returncode == status, err
        assert "Sanitizer" not in err and "runtime error" not in err, err
        return subprocess.CompletedProcess(job.args, status, out, err)


def descendants(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found += [int(stat.parent.name), *descendants(int(stat.parent.name))]
    return found


def rank_of(pid):
    """None for a process that is no rank."""
    for variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
        name, _, value = variable.partition(b"=")
        if name in (b"OMPI_COMM_WORLD_RANK", b"PMI_RANK"):
            return int(value)
    return None


def ranks_of(job):
    """The process of each rank."""
    return {rank_of(pid): pid for pid in descendants(job.pid)}


def wait_for_step(run, step):
    lines, deadline = Path(run, "metrics.jsonl"), time.monotonic() + 120
    while not lines.exists() or lines.read_text().count("\n") < step:
        assert time.monotonic() < deadline
        time.sleep(0.01)
