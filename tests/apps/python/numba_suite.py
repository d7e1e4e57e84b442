"""Runs numba-cuda's own tests, unmodified, and lists the failures by cause.

Start it under `telewarp run`. Importing Numba costs seconds, so a worker process takes file after
file, and is replaced only when a test crashes it, hangs, or leaves a sticky error.
"""

import argparse
import collections
import contextlib
import importlib.metadata
import json
import os
import re
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LEAST_PERCENT = 90
PACKAGE = importlib.metadata.distribution("numba-cuda")
TESTS = Path(PACKAGE.locate_file("numba_cuda/numba/cuda/tests"))
# These need pytest-benchmark, and check nothing.
NOT_TESTS = "benchmarks/"


class Results:
    """Each test's result, kept in a file of JSON lines as it comes."""

    def __init__(self, path, resume):
        kept = path.read_text().splitlines() if resume and path.exists() else []
        self.by_test = {}
        self.file = path.open("w")
        self.lock = threading.Lock()
        for result in map(json.loads, kept):
            if result["outcome"] == "passed":
                self.add(result)

    def add(self, result):
        with self.lock:
            self.by_test[result["test"]] = result
            print(json.dumps(result), file=self.file, flush=True)

    def of(self, file):
        with self.lock:
            return [it for name, it in self.by_test.items() if name.startswith(file + "::")]


class Worker:
    """A numba_worker.py, in a process group of its own so that its children end with it."""

    def __init__(self, folder):
        read, write = os.pipe()
        script = Path(__file__).resolve().with_name("numba_worker.py")
        with (folder / "numba.log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, script, str(write)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[write],
                cwd=folder,
                start_new_session=True,
                text=True,
            )
        os.close(write)
        # Unbuffered, so that `select` sees every event that has not been read.
        self.events = os.fdopen(read, "rb", buffering=0)

    def run(self, file, results, seconds):
        """Runs the tests of a file that have no result. Says whether the worker outlived them."""
        done = [it["test"] for it in results.of(file)]
        job = {"file": file, "path": str(TESTS / file), "leave_out": done}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        running, cause = file + "::", f"no result in {seconds} s"
        while select.select([self.events], [], [], seconds)[0]:
            line = self.events.readline()
            if not line.endswith(b"\n"):
                cause = f"the process ended with status {self.process.wait()}"
                break
            event = json.loads(line)
            if "started" in event:
                running = event["started"]
            elif "test" in event:
                results.add(event)
                running = file + "::"
            else:
                return "finished" in event
        results.add({"test": running, "outcome": "failed", "cause": cause})
        return False

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.events.close()


def work(files, results, args):
    """Takes files from the queue until it is empty."""
    worker = Worker(args.folder)
    try:
        for file in iter(files.popleft, None):
            while not worker.run(file, results, args.time_limit):
                worker.stop()
                worker = Worker(args.folder)
                if any(it["test"] == file + "::" for it in results.of(file)):
                    break  # It failed outside any test, and would again.
            counts = collections.Counter(it["outcome"] for it in results.of(file))
            print(file, *(f"{count} {outcome}" for outcome, count in counts.items()), flush=True)
    finally:
        worker.stop()


def print_causes(results, outcome, with_names):
    by_cause = collections.defaultdict(list)
    for result in results:
        if result["outcome"] == outcome:
            cause = re.sub(r"0x[0-9a-f]+", "0x…", result["cause"])[:160]
            by_cause[cause].append(result["test"])
    print(f"\n{outcome.capitalize()}, by cause:")
    for cause, names in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):5}  {cause}")
        for name in names if with_names else []:
            print(f"         {name}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where numba.jsonl and numba.log are written")
    parser.add_argument("--files", default="", metavar="REGEX", help="take only these files")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--time-limit", type=int, default=600, metavar="SECONDS", help="of a test")
    parser.add_argument("--resume", action="store_true", help="keep the passes of the last run")
    return parser.parse_args()


def main():
    args = parse_arguments()
    args.folder.mkdir(parents=True, exist_ok=True)
    files = sorted(str(path.relative_to(TESTS)) for path in TESTS.rglob("test_*.py"))
    files = [it for it in files if re.search(args.files, it) and not it.startswith(NOT_TESTS)]
    results = Results(args.folder / "numba.jsonl", args.resume)
    queue = collections.deque([*files, *[None] * args.jobs])
    with ThreadPoolExecutor(args.jobs) as pool:
        try:
            for job in [pool.submit(work, queue, results, args) for _ in range(args.jobs)]:
                job.result()
        finally:
            queue.extendleft([None] * args.jobs)

    taken = [result for file in files for result in results.of(file)]
    print_causes(taken, "skipped", with_names=False)
    print_causes(taken, "failed", with_names=True)
    counts = collections.Counter(result["outcome"] for result in taken)
    passed, apply = counts["passed"], counts["passed"] + counts["failed"]
    print(
        f"\nnumba-cuda: {passed} of {apply} tests passed ({100 * passed / max(apply, 1):.1f}%, "
        f"and {LEAST_PERCENT}% must); {counts['skipped']} more skipped themselves"
    )
    return 0 if apply > 0 and 100 * passed >= LEAST_PERCENT * apply else 1


if __name__ == "__main__":
    sys.exit(main())
