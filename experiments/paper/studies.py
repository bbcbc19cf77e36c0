"""Which cells each table has."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from experiments.paper import tasks
from experiments.paper.cells import Cell, Cells
from experiments.paper.peers import PEERS

PETS = ["CAT FOOD", "CAT LITTER", "DOG FOODS", "PET CARE SUPPLIES"]
BABIES = ["BABY FOODS", "BABY HBC", "INFANT FORMULA", "DIAPERS & DISPOSABLES"]
# With no selection there is nothing to sum out, so the marginal objective is EFE's own, and the fastest way to it.
_EFE = {"prior": "none", "objective": "marginal"}

Study = dict[str, tuple[Cell, str]]
"""Cells by name, each with the name of the cell that it is compared with."""


def paper(cells: Cells) -> Study:
    """Tables 1 and 2: the paper's model and algorithm, with its penalty of 1."""
    task, study = cells.task, {}
    for dim in task.dims:
        efe = f"K={dim}, EFE"
        study[efe] = cells.tested(task.paper | _EFE | {"dim": dim}), efe
        for beta in task.betas:
            study[f"K={dim}, beta={beta:g}"] = cells.tested(task.paper | {"dim": dim, "beta": beta}), efe
    return study


def controls(cells: Cells) -> Study:
    """What else could explain the paper's gain. Each control has its own penalty, with and without selection."""
    task = cells.task
    base = task.paper | {"dim": 50}
    selecting = max((base | {"beta": beta} for beta in task.betas), key=cells.validation)
    both = {"likelihood": task.overdispersed, "size_effect": True}
    variants: dict[str, dict[str, Any]] = {
        "the paper's likelihood": {},
        "overdispersed": {"likelihood": task.overdispersed},
        "size effect": {"size_effect": True},
        "overdispersed, size effect": both,
    }
    study = {}
    for name, variant in variants.items():
        without = f"{name}: EFE"
        study[without] = cells.tested(cells.tuned(base | variant | _EFE)), without
        study[f"{name}: selection"] = (
            cells.tested(cells.tuned(selecting | variant | {"objective": "marginal"})),
            without,
        )
    tuned_efe = next(iter(study))
    study["binning guide"] = cells.tested(selecting), tuned_efe
    study["prior as guide"] = cells.tested(selecting | {"guide": "prior"}), tuned_efe
    return study


def peers(cells: Cells) -> Study:
    """Basket completion. The peers are tuned on validation recall, and the presets are as they ship."""
    task = cells.task
    study = {name: (cells.peer(name), "EASE") for name in PEERS}
    ours: dict[str, dict[str, Any]] = {
        "CS-EFE, paper preset": task.paper | {"dim": 50, "beta": task.betas[0]},
        "CS-EFE, pooled": {"preset": "pooled"},
        "The same with no selection": {"preset": "pooled"} | _EFE,
    }
    return study | {name: (cells.tested(options, ranking=True), "EASE") for name, options in ours.items()}


def example(cells: Cells) -> dict[str, dict[str, dict[str, float]]]:
    """Table 3: for two targets in a basket of two themes, each item's probability of being selected."""
    fit = cells.fit(cells.task.paper | {"dim": 50, "beta": cells.task.betas[0]})
    answers = {target: fit.explain(PETS + BABIES, target, guide=True) for target in (PETS[1], BABIES[0])}
    return {target: answer.round(4).to_dict() for target, answer in answers.items()}


STUDIES = {"paper": paper, "controls": controls, "peers": peers}


def run(unit: tuple[str, int, Path | None], work: Path, device: str, quick: bool) -> dict[str, Any]:
    """The studies of one split, on one thread. The larger data sets have the controls and the peers on one alone."""
    name, seed, _ = unit
    torch.set_num_threads(1)
    with threadpool_limits(1):
        cells = Cells(tasks.load(*unit, quick), work, device)
        studies = STUDIES if name == "movielens" or not seed else {"paper": paper}
        done: dict[str, Any] = {title: study(cells) for title, study in studies.items()}
        return done | ({"example": example(cells)} if (name, seed) == ("journey", 0) else {})
