"""`python -m benchmarks.report`: run suites, and print their tables or write them into the manual.

This folder has no `__init__.py`, so that asv, which imports every module that it finds, passes it by.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from . import pages, summaries
from .machine import describe_machine
from .running import run_suite
from .summaries import HEADLINE


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description="Compare fastcpd with its peers.")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("suite", nargs="?", metavar="SUITE", help="print this suite's table")
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="only the cases whose label holds one of these")
    action.add_argument(
        "--write", nargs="*", metavar="SUITE",
        help=f"rewrite these suites' tables in the manual: 'all', or by default {', '.join(HEADLINE)}",
    )  # fmt: skip
    action.add_argument("--redraw", action="store_true", help="only derive the summaries and the chart from the tables")
    return parser


def _print(name, texts):
    table = run_suite(name, texts)
    print(f"{table}\n\n{describe_machine()}" if table else "No case ran.")


def _publish(texts):
    pages.save(summaries.derived_files(texts))


def _write(names):
    """Each suite has a process of its own, so that none inherits another's memory, threads or settings."""
    known = [section.suite for section in pages.sections(pages.read())]
    names = known if names == ["all"] else names
    if unknown := [name for name in names if name not in known]:
        raise pages.UsageError(f"the manual has no table for {', '.join(unknown)}; it has them for {', '.join(known)}")
    failed = []
    for name in names:
        started = time.monotonic()
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                table = pool.submit(run_suite, name).result()
        except Exception:  # the other suites may have hours to run
            traceback.print_exc()
            failed.append(name)
            continue
        if table:
            print(table, end="\n\n", flush=True)
            _publish(pages.with_table(pages.read(), name, describe_machine(), table))
        outcome = "written" if table else "no case ran, so its table stays"
        print(f"{name}: {outcome}, after {time.monotonic() - started:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"these suites failed, and their tables stay: {', '.join(failed)}")


def main(argv=None):
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        if options.suite:
            _print(options.suite, options.texts)
        elif options.redraw:
            _publish(pages.read())
        else:
            _write(options.write or HEADLINE)
    except pages.UsageError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")


if __name__ == "__main__":
    main()
