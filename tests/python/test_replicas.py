"""Replicas from Python: on threads, and under each MPI that SCULL_TEST_MPI names."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scull

IDS = np.random.default_rng(0).integers(0, 50, (12, 2))
LABELS = IDS[:, 0] % 2


def trained(context, **options):
    """The weights after three steps on this replica's share of the samples, two at a time."""
    g = scull.Graph(context)
    ids, labels = g.input("ids", "i64", ["batch", 2]), g.input("labels", "i64", ["batch"])
    rows = g.embedding("table", ids, 50, 4).flatten(1)
    g.minimize(g.cross_entropy(g.linear("head", rows, 2), labels))
    model = scull.Model(g, "adagrad", 0.1, precision="f64", **options)
    share = np.array_split(np.arange(len(IDS)), context.replica_count)[context.replica_index]
    for _ in range(3):
        model.backward(ids=IDS[share[:2]], labels=LABELS[share[:2]])
        model.conclude(ids=IDS[share[2:]], labels=LABELS[share[2:]])
    weights = {}
    if context.replica_index == 0:
        weights = {name: np.from_dlpack(tensor) for name, tensor in model.weights.items()}
    model.serve_shards()
    return weights


def on_threads(count, work):
    team = scull.Team(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda i: work(scull.Context(team=team, index=i)), range(count)))


def assert_as_alone(weights):
    for name, wanted in trained(scull.Context()).items():
        np.testing.assert_allclose(weights[name], wanted, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shard", [False, True])
def test_threads_learn_what_one_replica_does(shard):
    assert_as_alone(on_threads(5, lambda context: trained(context, shard=shard))[0])


@pytest.mark.parametrize("shard", [False, True])
def test_each_of_several_losses_is_counted_over_all_replicas(shard):
    def learn(context):
        g = scull.Graph(context)
        ids = g.input("ids", "i64", ["batch", 2])
        rows = g.embedding("table", ids, 50, 4).flatten(1)
        g.add_loss(g.cross_entropy(g.linear("head", rows, 50), ids[:, 1]))
        g.add_loss(g.linear("other", rows, 1)[:, 0].exp(), ids[:, 0] < 15, 0.5)
        model = scull.Model(g, "sgd", 0.1, precision="f64", shard=shard)
        own = np.array_split(IDS, context.replica_count)[context.replica_index]
        losses = [model.step(ids=own).loss]
        if context.replica_index % 2:
            model.count_losses(ids=own[:1]), model.count_losses(ids=own[1:])
            model.backward(ids=own[:1])
            own = own[1:]
        return [*losses, model.conclude(ids=own).loss, model.step(ids=IDS).loss]

    assert on_threads(5, learn)[0] == pytest.approx(learn(scull.Context()), rel=1e-12)


def test_threads_share_a_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", ids=IDS, target=LABELS)
    settings = {"data": "data.npz", "out": "run", "steps": 3, "shard": True}
    results = on_threads(2, lambda c: scull.train("ctr:rows=25", device=c, **settings))
    assert results[0]["finished"]
    assert len(list(Path("run").glob("checkpoint.part-*"))) == 2


def test_the_guides_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide = (Path(__file__).parents[2] / "docs" / "sharding.md").read_text()
    subprocess.run([sys.executable, "-c", guide.split("```python")[1].split("```")[0]], check=True)
    assert Path("table.safetensors").stat().st_size > 1000 * 4 * 4


def test_a_replica_needs_its_place():
    for wrong in {"index": 0}, {"team": scull.Team(1)}:
        with pytest.raises(scull.Error, match="team= and index="):
            scull.Context(**wrong)
    with pytest.raises(scull.Error, match="no team of 0"):
        scull.Team(0)


@pytest.mark.parametrize("mpi", os.environ.get("SCULL_TEST_MPI", "").split())
def test_ranks_learn_what_one_replica_does(mpi, tmp_path):
    variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    variables["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    command = [f"mpirun.{mpi}", "-n", "2", sys.executable, __file__, tmp_path / "weights.npz"]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=120)
    assert_as_alone(np.load(tmp_path / "weights.npz"))


if __name__ == "__main__":
    RANK = scull.Context(mpi=True)
    assert RANK.replica_count == 2
    if WEIGHTS := trained(RANK, shard=True):
        np.savez(sys.argv[1], **WEIGHTS)
