"""Each peer's settings. A method yields a trained ``Candidate`` for each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import csefe_pyro as cs
from experiments.paper.peers import Candidate, ease
from experiments.peers.networks import Attention, Autoencoder
from experiments.peers.training import trained

_AUTOENCODERS = [
    {"dim": 512, "dropout": 0.2, "hide": 0.3, "rate": 0.004, "decay": 0.1},
    {"dim": 512, "dropout": 0.5, "hide": 0.3, "rate": 0.004, "decay": 0.5},
    {"dim": 128, "dropout": 0.2, "hide": 0.3, "rate": 0.008, "decay": 0.3},
]
_ATTENTIONS = [
    {"dim": 128, "dropout": 0.1, "hide": 0.3, "rate": 0.006, "decay": 0.1},
    {"dim": 64, "dropout": 0.2, "hide": 0.3, "rate": 0.008, "decay": 0.2},
]


def _networks(
    kind: Callable[..., nn.Module], grid: list[dict[str, Any]], train: cs.Dataset, valid: cs.Dataset, steps: int
) -> Iterator[Candidate]:
    for options in grid:
        start = time.process_time()
        torch.manual_seed(0)
        network = kind(len(train.items), options["dim"], options["dropout"])
        schedule = {name: options[name] for name in ("hide", "rate", "decay")}
        network, taken = trained(network, train, valid, steps=steps, **schedule)
        yield Candidate(options | {"steps": taken}, partial(_all_shown, network), time.process_time() - start)


def _all_shown(network: nn.Module, items: Tensor, _: Tensor) -> Tensor:
    return network(items, torch.ones_like(items, dtype=torch.bool))


METHODS: dict[str, Callable[[cs.Dataset, cs.Dataset, int], Iterator[Candidate]]] = {
    "ease": lambda train, valid, steps: ease(train),
    "autoencoder": partial(_networks, Autoencoder, _AUTOENCODERS),
    "attention": partial(_networks, Attention, _ATTENTIONS),
}
