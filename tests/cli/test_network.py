"""Jobs over TCP between hosts: network namespaces with their own names, on one bridge.

It needs root, and runs for each MPI in SCULL_TEST_MPI if SCULL_TEST_NETWORK is set."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from launchers import MPIS, Launcher, rank_of, wait_for_step
from run_files import metrics, model_bytes, weights

pytestmark = pytest.mark.skipif("SCULL_TEST_NETWORK" not in os.environ, reason="needs --network")

HOSTS = [f"10.213.0.{i + 1}" for i in range(8)]
TIMEOUT = 5
TRAIN = (
    f"train --model mlp --data data.npz --batch 16 --steps 600 --save-every 40 --timeout {TIMEOUT}"
)
# What mpirun takes for ssh.
SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
n=${1##*.}
shift
exec ip netns exec "PREFIX$n" unshare --uts sh -c "hostname host$n; $*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, text=True, capture_output=True).stdout


class Cluster(Launcher):
    def __init__(self, name, scull):
        super().__init__(name, scull)
        self.prefix = f"scull{os.getpid()}-"
        self.spaces = [f"{self.prefix}{i + 1}" for i in range(len(HOSTS))]
        self.switch = f"{self.prefix}switch"
        self.shell = Path("remote-shell").resolve()
        self.shell.write_text(SHELL.replace("PREFIX", self.prefix))
        self.shell.chmod(0o755)
        self.environment |= {
            "OMPI_MCA_plm_rsh_agent": str(self.shell),
            "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "tcp,self",
            "HYDRA_LAUNCHER": "ssh",
            "HYDRA_LAUNCHER_EXEC": str(self.shell),
            "HYDRA_IFACE": "eth0",
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "eth0",
        }

    def connect(self):
        ip(f"netns add {self.switch}")
        ip(f"-n {self.switch} link add bridge0 up type bridge")
        for i, (space, address) in enumerate(zip(self.spaces, HOSTS, strict=True)):
            ip(f"netns add {space}")
            ip(f"-n {self.switch} link add port{i} type veth peer name eth0 netns {space}")
            ip(f"-n {self.switch} link set port{i} up master bridge0")
            ip(f"-n {space} address add {address}/24 dev eth0")
            ip(f"-n {space} link set eth0 up")
            ip(f"-n {space} link set lo up")

    def remove(self):
        for space in (*self.spaces, self.switch):
            if Path("/run/netns", space).exists():
                for pid in ip(f"netns pids {space}").split():
                    subprocess.run(["kill", "-9", pid], check=False)
                ip(f"netns delete {space}")

    def command(self, count):
        first = ["unshare", "--uts", "sh", "-c", 'hostname host1; exec "$@"', "-"]
        hosts = ["-host" if self.name == "openmpi" else "-hosts", ",".join(HOSTS[:count])]
        return ["ip", "netns", "exec", self.spaces[0], *first, *super().command(count), *hosts]

    def ranks(self):
        pids = [int(pid) for space in self.spaces for pid in ip(f"netns pids {space}").split()]
        found = {}
        for pid in pids:
            try:
                found[rank_of(pid)] = pid
            except OSError:  # it has just ended
                continue
        found.pop(None, None)
        return found

    def bytes_sent_by(self, host):
        path = "/sys/class/net/eth0/statistics/tx_bytes"
        return int(ip(f"netns exec {self.spaces[host]} cat {path}"))


@pytest.fixture(params=MPIS)
def cluster(request, scull):
    made = Cluster(request.param, scull.path)
    try:
        made.connect()
        yield made
    finally:
        made.remove()


def break_job(cluster, step, damage):
    """Gives what the job has printed."""
    with cluster.running(3, f"{TRAIN} --out run --resume") as job:
        wait_for_step("run", step)
        damage()
        broken = time.monotonic()
        while cluster.ranks():
            assert time.monotonic() < broken + TIMEOUT + 30
            time.sleep(0.05)
        print(f"{cluster.name}, {damage.__name__}: no rank {time.monotonic() - broken:.1f} s later")
        # Open MPI's launcher waits for its own daemon behind the cut, until TCP gives up.
        ip(f"-n {cluster.switch} link set port2 master bridge0")
        said = "".join(job.communicate(timeout=60))
    assert job.returncode != 0
    assert len(metrics("run")) < 600
    assert "warning" not in said
    return said


def test_a_killed_rank_and_a_cut_link_lose_nothing(scull, cluster):
    names = ["replica 1 (on host2)", "rank 1 with PID"]

    def kill():
        victim = cluster.ranks()[1]
        names.append(f"PID {victim} RUNNING")
        os.kill(victim, signal.SIGKILL)

    def cut():
        ip(f"-n {cluster.switch} link set port2 nomaster")

    said = break_job(cluster, 60, kill)
    assert "on 3 machines" in said
    assert any(name in said for name in names), said
    assert cluster.bytes_sent_by(2) > 60 * 4 * 135_000  # each step's gradients

    said = break_job(cluster, len(metrics("run")) + 60, cut)
    assert "resumes at step" in said
    assert f"replica 2 (on host3) gave no answer for {TIMEOUT} s" in said, said

    assert "warning" not in cluster(3, f"{TRAIN} --out run --resume").stderr
    scull(f"{TRAIN} --out unbroken --device cpu,cpu,cpu")
    assert model_bytes("run") == model_bytes("unbroken")
    assert metrics("run") == metrics("unbroken")


def bytes_in_a_step(cluster, count, train):
    """The most that a host sends. The difference of two runs leaves out their starts and ends."""
    totals = [[cluster.bytes_sent_by(host) for host in range(count)]]
    for steps in 2, 12:
        cluster(count, f"{train} --steps {steps} --out run{count}-{steps} --shard")
        totals.append([cluster.bytes_sent_by(host) for host in range(count)])
    return np.diff(totals, n=2, axis=0).max() / 10


def test_sharded_dense_weights_cost_about_the_least_bytes(cluster):
    train = "train --model mlp:hidden=1024x512 --data data.npz --batch 16 --optimizer adamw"
    sent = bytes_in_a_step(cluster, 8, train)
    least = 2 * 7 / 8 * sum(array.nbytes for array in weights("run8-2").values())
    print(f"{cluster.name}: {sent:.0f} bytes a step, {sent / least:.3f} times the least")
    assert least < sent < 1.1 * least


def test_a_sharded_tables_bytes_hardly_grow_with_the_ranks(cluster):
    batch, fields, rows = 256, 8, 20_000
    ids = np.random.default_rng(0).integers(0, fields * rows, (8 * batch, fields))
    np.savez("ids.npz", ids=ids, target=ids[:, 0] % 2)
    train = f"train --model ctr:hidden=1,width=64,rows={rows} --data ids.npz --optimizer sgd"
    two, eight = (bytes_in_a_step(cluster, n, f"{train} --batch {n * batch}") for n in (2, 8))
    print(f"{cluster.name}: {two:.0f} bytes a step among 2; {eight / two:.3f} times that among 8")
    assert 0.9 * batch * fields * 64 * 4 < two < eight < 2 * two
