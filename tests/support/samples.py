"""A small planted tensor whose true values the tests know, and specs that run for a chosen time."""

import itertools

import numpy as np

QUICK = {"kind": "cp", "rank": 2}
WAITING = QUICK | {"max_sweeps": 1_000_000}  # it ends at once, but is no small job, which would not wait
ENDLESS = WAITING | {"tolerance": 0}

USERS = [f"u{n:02}" for n in range(20)]
ITEMS = [f"i{n:02}" for n in range(15)]
DAYS = [1, 2, 3, 4]
NOISE = 0.05
CELL = {"user": "u00", "item": "i00", "day": 1}


def lasting(seconds):
    return ENDLESS | {"time_limit": seconds}


def _planted():
    random = np.random.default_rng(0)
    factors = [random.uniform(0.5, 1.5, (len(labels), 2)) for labels in (USERS, ITEMS, DAYS)]
    values = np.einsum("ir,jr,kr->ijk", *factors).ravel()
    truth = dict(zip(itertools.product(USERS, ITEMS, DAYS), values.tolist(), strict=True))
    return truth, {
        cell: value + random.normal(0, NOISE) for cell, value in truth.items() if random.random() < 0.7
    }


TRUTH, OBSERVED = _planted()
HIDDEN = [cell for cell in TRUTH if cell not in OBSERVED]


def as_cell(labels):
    return dict(zip(CELL, labels, strict=True))


def ratings_csv(values=OBSERVED):
    rows = (f"{user},{item},{day},{value:.5f}\n" for (user, item, day), value in values.items())
    return "".join(["user,item,day,value\n", *rows]).encode()


def sparse_csv(size=2000):
    """Ratings by `size` users of as many items: a small file whose answers are large."""
    random = np.random.default_rng(0)
    cells = ((user, (user + step) % size) for user in range(size) for step in (0, 7, 100))
    rows = (f"u{user},i{item},{random.uniform(1, 5):.2f}\n" for user, item in cells)
    return "".join(["user,item,value\n", *rows]).encode()
