"""Times a step as `scull bench` does, for BENCH_SECONDS. Import it first: that starts the clock."""

import os
import resource
import statistics
import time

started = time.perf_counter()


def since_start():
    """Of the process, or of the workload after another."""
    return round(time.perf_counter() - started, 2)


def median_ms(step, wait=lambda: None, slow_seconds=0.02):
    """step(i) need not wait for its results. A round is 8 steps, or one slow one."""
    global started

    def timed_round(steps):
        start = time.perf_counter()
        for i in range(steps):
            step(len(times) * steps + i)
        wait()
        return (time.perf_counter() - start) / steps

    times = []
    steps = 1 if timed_round(1) > slow_seconds else 8
    end = time.perf_counter() + float(os.environ.get("BENCH_SECONDS", 4))
    while time.perf_counter() < end or len(times) < 5:
        times.append(timed_round(steps))
    started = time.perf_counter()
    return round(1e3 * statistics.median(times[1:]), 4)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
