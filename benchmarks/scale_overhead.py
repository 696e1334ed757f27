"""What Dask adds to a sweep for each graph and each task, from chunks too small to take any time."""

import contextlib

from .clusters import per_sweep_of, random_array, two_workers
from .timing import TINY
from .tracking import Tracked, figure

CASES = ["threads", "cluster"]


def measure(label):
    with two_workers() if label == "cluster" else contextlib.nullcontext():
        few, many = (random_array("60x60x60", grid).persist() for grid in ("2x1x1", "6x6x6"))
        least, most = (per_sweep_of(tensor, 2 if TINY else 32, 8)[0] / 3 for tensor in (few, many))
    per_task = (most - least) / (many.npartitions - few.npartitions)
    return {
        "ms a graph": 1e3 * least,
        "ms a task": 1e3 * per_task,
        "tasks that cost as much as a graph": least / per_task,
    }


class Overhead(Tracked, cases=CASES, measure=measure):
    track_graph_over_task = figure("tasks that cost as much as a graph")
