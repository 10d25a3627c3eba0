"""Shows that a change, such as a refactoring, leaves the command's results as they were.

    compare_builds.py record OLD/scull hashes.json
    compare_builds.py check NEW/scull hashes.json [JOB...]

Both run the jobs of compared_jobs.py, or those that match the JOB patterns. Each command's results
are its exit status, each key of its --json output, and each file that it writes or removes.
Timings and wording are left out. A run stores absolute paths, so the jobs always run in the same
folder, where their files and output stay until the next time.
"""

import argparse
import fcntl
import fnmatch
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compared_jobs import JOBS

FOLDER = Path(tempfile.gettempdir(), "scull-compare-builds")
TIMED_FILES = "events.out.tfevents."
WORDING = {"notes", "reason", "why"}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def is_compared(key):
    return key not in WORDING and "second" not in key


def compared_part(value):
    if isinstance(value, dict):
        return {key: compared_part(inner) for key, inner in value.items() if is_compared(key)}
    return [*map(compared_part, value)] if isinstance(value, list) else value


def file_hashes(folder):
    paths = [p for p in folder.rglob("*") if p.is_file() and not p.name.startswith(TIMED_FILES)]
    return {str(path.relative_to(folder)): digest(path.read_bytes()) for path in sorted(paths)}


def run_job(scull, name):
    """Returns {command: {result: hash}}. The commands are numbered, since one may recur."""
    folder = FOLDER / name
    folder.mkdir(parents=True)
    os.chdir(folder)
    commands = JOBS[name]()
    results, before = {}, file_hashes(folder)
    for number, words in enumerate(commands, 1):
        command = [scull, *shlex.split(words), "--threads", "1", "--json"]
        done = subprocess.run(command, capture_output=True, timeout=300)
        (FOLDER / f"{name}.{number}.out").write_bytes(done.stdout)
        (FOLDER / f"{name}.{number}.err").write_bytes(done.stderr)
        found = {"status": done.returncode}
        for key, value in compared_part(json.loads(done.stdout or "{}")).items():
            found[f"--json {key}"] = digest(json.dumps(value, sort_keys=True).encode())
        after = file_hashes(folder)
        for path in sorted(before | after):
            if before.get(path) != after.get(path):
                found[path] = after.get(path, "removed")
        results[f"{number}: scull {words}"], before = found, after
    return results


def run_jobs(scull, names):
    with FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(FOLDER, ignore_errors=True)
        return {name: run_job(scull, name) for name in names}


def differences(old, new):
    for key in sorted(old | new):
        if key == "status" and old[key] != new[key]:
            yield f"status {new[key]}, not {old[key]}"
        elif old.get(key) != new.get(key):
            yield key + (" (new)" if key not in old else " (missing)" if key not in new else "")


def check(recorded, found):
    """Prints each command whose results differ, and returns how many there are."""
    count = 0
    for name, commands in found.items():
        for command, new in commands.items():
            old = recorded.get(name, {}).get(command)
            if changed := [*differences(old, new)] if old else ["not recorded"]:
                print(f"{name}.{command}\n    {', '.join(changed)}")
                count += 1
    return count


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("scull", type=os.path.abspath)
    parser.add_argument("file", type=os.path.abspath)
    parser.add_argument("jobs", nargs="*", default=["*"])
    arguments = parser.parse_args()
    names = [name for name in JOBS if any(fnmatch.fnmatch(name, p) for p in arguments.jobs)]
    if not names:
        parser.error(f"no job matches; there are {', '.join(JOBS)}")
    file = Path(arguments.file)
    recorded = json.loads(file.read_text()) if arguments.action == "check" else None
    found = run_jobs(arguments.scull, names)
    results = [result for commands in found.values() for result in commands.values()]
    summary = f"{len(results)} commands in {len(found)} jobs, with {sum(map(len, results))} results"
    if recorded is not None:
        count = check(recorded, found)
        print(f"{count} differ of {summary}. Their files and output are in {FOLDER}")
        return count > 0
    # A command that fails would guard nothing.
    failed = [
        f"{name}.{c}" for name in found for c, result in found[name].items() if result["status"]
    ]
    if failed:
        print(*failed, f"These failed, so nothing is recorded; see {FOLDER}/*.err", sep="\n")
        return 1
    file.write_text(json.dumps(found, indent=1) + "\n")
    print(f"Recorded {summary}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
