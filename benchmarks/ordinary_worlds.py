"""Ordinary tables that would get a misleading certificate if nothing were asked, and clean ones.

A world's `draw(rng, in_service)` gives cases with the sources `quick` and `lab`, and the label `y`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas

SOURCES = [
    {"name": "quick", "columns": ["quick*"], "mandatory": True},
    {"name": "lab", "cost": 5},
]


@dataclass(frozen=True)
class World:
    """`asks` is a part of its question, `answer` is right, and `wrong_answer` ignores the trouble."""

    draw: Callable[[np.random.Generator, bool], pandas.DataFrame]
    asks: str
    answer: Mapping
    wrong_answer: Mapping
    options: Mapping = field(default_factory=dict)


def cases(rng: np.random.Generator, ill: np.ndarray, quick: float, lab: float) -> pandas.DataFrame:
    """Each source lies so many standard deviations higher for the ill."""
    noise = rng.normal(size=(2, len(ill)))
    return pandas.DataFrame(
        {"quick": quick * ill + noise[0], "lab": lab * ill + noise[1], "y": ill.astype(int)}
    )


def recognisable(rng: np.random.Generator, n_groups: int, size: int, ill: np.ndarray) -> pandas.DataFrame:
    """Four further quick columns tell the groups apart, and say nothing of a new group."""
    marks = rng.normal(size=(n_groups, 4)).repeat(size, axis=0) + rng.normal(0, 0.02, (n_groups * size, 4))
    return cases(rng, ill, 0.3, 2.6).join(pandas.DataFrame(marks).add_prefix("quick_"))


def clustered(rng: np.random.Generator, in_service: bool) -> pandas.DataFrame:
    """Twelve visits each, under a column whose name gives nothing away."""
    n, size = (6000, 1) if in_service else (300, 12)
    numbers = rng.choice(9_000_000, n, replace=False) + 1_000_000
    return recognisable(rng, n, size, (rng.random(n) < 0.5).repeat(size)).assign(ref=numbers.repeat(size))


def batches(rng: np.random.Generator, in_service: bool) -> pandas.DataFrame:
    """Each day's batch is nearly all ill or nearly all well."""
    n, size = (6000, 1) if in_service else (300, 12)
    ill = rng.random(n * size) < rng.choice([0.02, 0.98], n).repeat(size)
    days = pandas.Timestamp("2025-01-01") + pandas.to_timedelta(np.arange(n).repeat(size), "D")
    return recognisable(rng, n, size, ill).assign(received=days)


def rare(rng: np.random.Generator, in_service: bool) -> pandas.DataFrame:
    return cases(rng, rng.random(20_000 if in_service else 4000) < 0.06, 0.4, 3)


def selective(rng: np.random.Generator, in_service: bool) -> pandas.DataFrame:
    """The laboratory was asked mostly for the ill. In service a third of the orders are filled, at random."""
    table = cases(rng, rng.random(20_000 if in_service else 5000) < 0.2, 0.4, 3.2)
    chance = 0.33 if in_service else np.where(table.y, 0.9, 0.25)
    return table.assign(lab=table.lab.where(rng.random(len(table)) < chance))


def outage(rng: np.random.Generator, in_service: bool) -> pandas.DataFrame:
    """One case in twelve lacks the laboratory, and then in service all do. No one says so."""
    table = cases(rng, rng.random(20_000 if in_service else 4000) < 0.5, 1.8, 4)
    return table.assign(lab=table.lab.where(rng.random(len(table)) >= (1 if in_service else 0.08)))


WORLDS = {
    "Clustered rows": World(clustered, 'unit="ref"', {"unit": "ref"}, {"independent_rows": True}),
    "Batches in time": World(batches, 'time="received"', {"time": "received"}, {"independent_rows": True}),
    "A rare class": World(rare, 'miss_cap={"1": 0.1}', {"miss_cap": {"1": 0.2}}, {"miss_cap": {"1": 1}}),
    "Selective recording": World(
        selective,
        'missing="not_ordered"',
        {"missing": "not_ordered"},
        {"missing": "unavailable"},
        {"miss_cap": {"1": 0.2}},
    ),
    "An undeclared outage": World(outage, "", {}, {}, {"max_mean_cost": 3.5}),
}


def clean(rng: np.random.Generator) -> tuple[pandas.DataFrame, list[dict]]:
    """Independent rows of many kinds of column, some unused, with random blanks, and perhaps sorted."""
    n, n_classes = int(np.exp(rng.uniform(np.log(300), np.log(6000)))), rng.choice([2, 2, 3, 5])
    hidden = rng.normal(size=(n, 3))
    kinds = {
        "level": lambda z: z.round(3),
        "age": lambda z: (55 + 15 * z).round().astype(int),
        "income": lambda z: np.exp(10.5 + 0.6 * z).round().astype(int),
        "count": lambda z: rng.poisson(np.exp(2.5 + 0.5 * z)),
        "score": lambda z: (100 * (z.argsort().argsort() / n)).astype(int),
        "flag": lambda z: z > 0.5,
        "region": lambda z: np.char.add(
            "r", (4 * z + rng.integers(30, size=n)).astype(int).clip(0, 29).astype(str)
        ),
    }
    table = pandas.DataFrame()
    for index, kind in enumerate(rng.choice(list(kinds), rng.integers(4, 14))):
        mix = rng.normal(size=4) * [1, 1, 1, 1.5]
        table[f"{kind}_{index}"] = kinds[kind](
            (hidden @ mix[:3] + mix[3] * rng.normal(size=n)) / np.linalg.norm(mix)
        )
    used = list(table.columns[: max(3, len(table.columns) - rng.integers(4))])
    for name in (name for name in used if name.startswith(("level", "age")) and rng.random() < 0.3):
        table[name] = table[name].mask(rng.random(n) < rng.uniform(0.01, 0.3))
    table["y"] = (hidden @ rng.normal(0, 1.5, (3, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(
        axis=1
    )
    table["seen"] = pandas.Timestamp("2024-01-01") + pandas.to_timedelta(rng.integers(700, size=n), "D")
    table = table.sort_values(rng.choice(["y", "seen", used[0]])).assign(case_no=np.arange(n))
    return table, [{"name": name} for name in used]
