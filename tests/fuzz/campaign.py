"""Fuzzes each target in turn for so much of a processor's time, however busy the machine is.

A target's corpus, log and faulty inputs stay in FOLDER, and a later campaign goes on from them.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from seeds import TARGETS, write


def seconds_used(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(target, options):
    corpus, log = options.folder / target, options.folder / f"{target}.log"
    write(target, corpus)
    command = [options.fuzzer, corpus, f"-artifact_prefix={corpus}-", "-print_final_stats=1"]
    command += [
        "-max_len=8192",
        "-len_control=100",
        "-rss_limit_mb=2048",
        f"-timeout={options.patience}",
    ]
    env = {"TMPDIR": "/dev/shm", "UBSAN_OPTIONS": "print_stacktrace=1"} | dict(os.environ)
    used = 0
    with (
        log.open("w") as out,
        subprocess.Popen(command, stderr=out, env=env | {"SCULL_FUZZ_TARGET": target}) as process,
    ):
        while process.poll() is None:
            used = seconds_used(process)
            if used >= options.seconds:
                process.send_signal(signal.SIGUSR1)  # it stops after the input in hand
            time.sleep(0.5)
    text = log.read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["0"]
    edges = re.findall(r" cov: (\d+)", text) or ["0"]
    passed = process.returncode == 0 and used >= options.seconds
    outcome = "no fault" if passed else f"FAILED: see {log}"
    print(
        f"{target}: {used:.0f} s, {int(runs[-1]):,} inputs, {edges[-1]} edges, {outcome}",
        flush=True,
    )
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--patience", type=int, default=10, help="seconds for one input")
    options = parser.parse_intermixed_args()
    outcomes = [fuzz(target, options) for target in options.targets or TARGETS]
    sys.exit(not all(outcomes))
