"""Fuzz a reader with atheris: `python -m fuzz {text,numpy,load} FOLDER [--minutes M]`.

FOLDER keeps the corpus, and the first input that showed each fault. The exit status is 1 if there was any.
"""

import argparse
import os
import random
import resource
import sys
import time
import traceback
import warnings
from pathlib import Path

import atheris

# Numba could not compile an instrumented kernel, and the solvers' branches would only distract the search.
UNWATCHED = [
    f"fastcpd.{layer}.{file.stem}"
    for layer in ("runtime", "kernels", "algebra", "solvers")
    for file in (Path(__file__).parents[1] / "fastcpd" / layer).rglob("*.py")
]
with atheris.instrument_imports(include=["fastcpd"], exclude=UNWATCHED):
    from fuzz.mutations import mutated
    from fuzz.seeds import SEEDS
    from fuzz.targets import TARGETS

SPARE_BYTES = 1 << 29  # a larger allocation is a MemoryError, and so a fault


def limit_memory() -> None:
    """Allow `SPARE_BYTES` beyond the memory in use, which grows as the search goes on."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES, resource.RLIM_INFINITY))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time (default: 10)")
    options = parser.parse_args()
    check, corpus, path = TARGETS[options.target], options.folder / "corpus", options.folder / "input"
    corpus.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    SEEDS[options.target](corpus)
    for seed in corpus.glob("seed*"):  # this compiles the kernels, too
        assert check(seed), f"{seed} is refused"

    started, counts, faults = time.process_time(), {"inputs": 0, "accepted": 0}, set()
    seeds = [seed.read_bytes() for seed in corpus.glob("seed*")]
    accepted = seeds * 10

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        """Most of the corpus is refused at its first fault, so valid files are mutated as well."""
        rng = random.Random(seed)
        return mutated(rng.choice([data, rng.choice(seeds), rng.choice(accepted)]), rng)[:most]

    def try_input(data: bytes) -> None:
        path.write_bytes(data)
        limit_memory()
        counts["inputs"] += 1
        try:
            if check(path):
                counts["accepted"] += 1
                accepted[counts["accepted"] % len(accepted)] = data
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (fault := f"fault-{type(error).__name__}-{Path(place.filename).stem}-{place.name}") not in faults:
                faults.add(fault)
                (options.folder / fault).write_bytes(data)
                print(fault, traceback.format_exc(), flush=True)
        if (minutes := (time.process_time() - started) / 60) >= options.minutes:
            print(f"{minutes:.1f} CPU minutes, {counts}, faults: {sorted(faults)}", flush=True)
            os._exit(bool(faults))

    # libFuzzer's own limits count wall time, so the targets watch for hangs.
    flags = ["-timeout=100000", "-report_slow_units=100000", "-rss_limit_mb=0"]
    flags += ["-max_len=65536", f"-artifact_prefix={options.folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], try_input, custom_mutator=mutate)
    atheris.Fuzz()


main()
