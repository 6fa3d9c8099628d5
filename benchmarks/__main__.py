"""Measure, store the results as JSON, and write the docs' pages of figures. Run it on an idle machine."""

import argparse
import multiprocessing
import sys
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.page import DOCS, PAGES, missing_parts, render
from benchmarks.plan import PARTS, PARTS_ON_REQUEST, SMOKE, Plan, Sizes
from benchmarks.records import RESULTS, read_records, save_results
from dgdeploy.files import write_text

SMOKE_RESULTS = Path("runs/bench-smoke")


def run_part(name: str, plan: Plan, folder: Path) -> None:
    start = time.perf_counter()
    results = import_module(f"benchmarks.{name}").measure(plan)
    seconds = round(time.perf_counter() - start)
    save_results(name, results, folder, sizes=asdict(plan.sizes), seconds=seconds)
    print(f"{name}: {seconds} s", file=sys.stderr)


def succeeds(name: str, plan: Plan, folder: Path) -> bool:
    """In a process of its own, so that no part inherits another's memory, threads or failure."""
    print(f"Measuring {name}", file=sys.stderr)
    run = import_module("benchmarks.__main__").run_part  # a spawned process cannot find a package's own __main__
    process = multiprocessing.get_context("spawn").Process(target=run, args=(name, plan, folder))
    process.start()
    process.join()
    return process.exitcode == 0


def main() -> None:
    known = (*PARTS, *PARTS_ON_REQUEST)
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(known)}. By default all but the last.")
    parser.add_argument("--smoke", action="store_true", help=f"Try the code on tiny models, into {SMOKE_RESULTS}.")
    parser.add_argument("--page", action="store_true", help="Only write the pages, from the stored results.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    folder, docs = (SMOKE_RESULTS, SMOKE_RESULTS) if options.smoke else (RESULTS, DOCS)
    with TemporaryDirectory() as work:
        plan = Plan(Path(work), SMOKE if options.smoke else Sizes())
        parts = () if options.page else options.parts or PARTS
        failed = [name for name in parts if not succeeds(name, plan, folder)]
    records = read_records(folder)
    if failed:
        sys.exit(f"The pages are unchanged. Run the parts that failed again: {' '.join(failed)}")
    if missing := missing_parts(records):
        print(f"The pages are unchanged, until these are measured too: {' '.join(missing)}", file=sys.stderr)
        return
    for page in PAGES:
        write_text(docs / page, render(page, records))
        print(f"Wrote {docs / page}", file=sys.stderr)


if __name__ == "__main__":
    main()
