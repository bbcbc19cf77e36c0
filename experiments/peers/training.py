"""Trains a network to name the items that were hidden from a row."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import csefe_pyro as cs

CHECK_EVERY = 50
_NONZEROS_IN_A_BATCH = 3000
_MOST_STALLS = 4

Puzzle = tuple[Tensor, Tensor, Tensor]
"""(rows, width) each: the items, which are shown, and which are hidden. Padding is neither."""


def puzzles(data: cs.Dataset, share: float) -> Iterator[Puzzle]:
    """One pass, in batches of rows of like length. Each row hides about ``share`` of its items, never none or all."""
    lengths = torch.tensor(data.lengths, dtype=torch.long)
    starts, cells = (torch.tensor(array, dtype=torch.long) for array in (data.matrix.indptr, data.matrix.indices))
    rows = (lengths * (1 + 0.3 * torch.rand(len(lengths)))).argsort()
    rows = rows[lengths[rows] > 1]
    batches = rows.split((lengths[rows].cumsum(0) // _NONZEROS_IN_A_BATCH).unique(return_counts=True)[1].tolist())
    for at in torch.randperm(len(batches)).tolist():
        length = lengths[batches[at], None]
        slots = torch.arange(int(length.max()))
        real = slots < length
        hide = (share * length + torch.rand(length.shape)).long().clamp(min=1).minimum(length - 1)
        hidden = (torch.rand(real.shape) - 2.0 * real).argsort(1).argsort(1) < hide
        yield cells[starts[batches[at], None] + slots * real], real & ~hidden, hidden


def loss(network: nn.Module, puzzle: Puzzle) -> Tensor:
    """The hidden items' negative log-probability among those not shown. A row weighs its length, as in the score."""
    items, shown, hidden = puzzle
    logits = network(items, shown).scatter_add(1, items, -1e4 * shown)
    of_rows = (logits.log_softmax(1).gather(1, items) * hidden).sum(1) / hidden.sum(1)
    return -(of_rows * (shown | hidden).sum(1)).sum() / _NONZEROS_IN_A_BATCH


def trained(
    network: nn.Module, train: cs.Dataset, valid: cs.Dataset, *, steps: int, hide: float, rate: float, decay: float
) -> tuple[nn.Module, int]:
    """The running average of the weights at its best on the validation rows, and the steps that were taken.

    The learning rate is halved at each check that finds no progress, and the fourth such check ends the training.
    """
    counts = torch.tensor(np.bincount(train.matrix.indices, minlength=len(train.items)) + 1.0)
    network.get_parameter("output.bias").data.copy_((counts / counts.mean()).log())
    checks = list(itertools.islice((puzzle for _ in range(8) for puzzle in puzzles(valid, 0.1)), 12))
    optimizer = torch.optim.AdamW(network.parameters(), rate, (0.9, 0.99), weight_decay=decay, fused=True)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.9)).eval()
    best, lowest, stalls = network, np.inf, 0
    endless = (puzzle for _ in itertools.count() for puzzle in puzzles(train, hide))
    for step, puzzle in enumerate(itertools.islice(endless, steps), 1):
        optimizer.param_groups[0]["lr"] = rate * 0.5**stalls * min(1, 3 * (1 - (step - 1) / steps))
        optimizer.zero_grad()
        loss(network, puzzle).backward()
        optimizer.step()
        if step % 5 == 0:
            average.update_parameters(network)
        if step % CHECK_EVERY == 0:
            with torch.no_grad():
                score = sum(float(loss(average, check)) for check in checks)
            if score < lowest:
                best, lowest = copy.deepcopy(average.module), score
            elif (stalls := stalls + 1) == _MOST_STALLS:
                break
    return best.eval().requires_grad_(False), step
