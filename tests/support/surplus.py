"""Keeps `make test` quick: cases that only vary what it covers are left to `make test-slow`."""

from collections import defaultdict

import pytest


def seeds(quick, long, *, rare=()):
    """The first `quick` of `long` seeds, and the `rare` ones."""
    first = [*range(quick), *rare]
    return [
        *first,
        *(
            pytest.param(seed, marks=pytest.mark.surplus)
            for seed in range(long)
            if seed not in first
        ),
    ]


def first_of(first, *others):
    return [first, *(pytest.param(other, marks=pytest.mark.surplus) for other in others)]


def mark(items):
    """Marks as slow each surplus case, and the surplus cells of each grid."""
    grids = defaultdict(list)
    for item in items:
        if item.get_closest_marker("grid"):
            grids[item.function].append(item)
    for cells in grids.values():
        for cell in _beyond_one_of_each(cells):
            cell.add_marker("surplus")
    for item in items:
        if item.get_closest_marker("surplus"):
            item.add_marker("slow")


def _beyond_one_of_each(cells):
    """The cells that are left once every value of every parameter has been tried."""
    values = {
        cell: {(name, id(value)) for name, value in cell.callspec.params.items()} for cell in cells
    }
    tries = dict.fromkeys(set().union(*values.values()), 0)
    while not all(tries.values()):
        # The least tried values break a tie, so that a short axis is gone through in turn.
        cell = min(values, key=lambda cell: sorted(tries[value] for value in values[cell]))
        for value in values.pop(cell):
            tries[value] += 1
    return list(values)
