"""One batch on one core, and on a replica for each core: Scull's, and DistributedDataParallel's."""

import json
import statistics
import sys
import tempfile

from common import PEERS, Settings, figure, json_of, start, table

WORKLOADS = ["mlp", "resnet8", "ctr", "gpt-mini"]
SECONDS = 3
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def torch_ms(settings: Settings, workload: str) -> float:
    variables = {"BENCH_SECONDS": str(SECONDS * settings.effort)}
    with tempfile.TemporaryDirectory() as folder:
        peer = [settings.python, str(PEERS / "torch_ddp_step.py"), f"{folder}/rendezvous"]
        ranks = [
            start([*peer, str(rank), str(len(settings.cores)), workload], [core], variables)
            for rank, core in enumerate(settings.cores)
        ]
        outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit(f"DistributedDataParallel failed on {workload}")
    return float(json.loads(outputs[0].splitlines()[-1])["ms"])


def one_round(settings: Settings, workload: str) -> list[float]:
    cores, bench = settings.cores, settings.scull_bench(workload, SECONDS, threads=1)
    # "hwthread", since the cores that a process may use are hardware threads.
    open_mpi = ["mpirun.openmpi", "--use-hwthread-cpus", "--bind-to", "hwthread"]
    mpich = ["mpirun.mpich", "-bind-to", "user:" + ",".join(map(str, cores))]
    ranks = ["-n", str(len(cores))]
    times = [
        json_of(bench, cores[:1]),
        json_of([*open_mpi, *ranks, *bench], cores, AS_ROOT),
        json_of([*mpich, *ranks, *bench], cores),
        json_of([*bench, "--device", ",".join(["cpu"] * len(cores))], cores),
    ]
    return [*(float(time["ms"]) for time in times), torch_ms(settings, workload)]


def replicas(settings: Settings) -> str:
    rows = []
    for workload in settings.chosen(WORKLOADS):
        rounds = [one_round(settings, workload) for _ in range(settings.rounds)]
        alone, open_mpi, *_, peer = medians = list(
            map(statistics.median, zip(*rounds, strict=True))
        )
        ratios = [f"{alone / open_mpi:.2f}", f"{peer / open_mpi:.2f}"]
        rows.append([f"`{workload}`", *map(figure, medians), *ratios])
    head = ["ms a step", "One core", "Open MPI", "MPICH", "Threads", "PyTorch DDP"]
    return table([*head, "Open MPI against one core", "Against DDP"], rows)
