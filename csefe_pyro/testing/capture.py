"""The check that a step can run from a CUDA graph, which needs no GPU."""

from __future__ import annotations

import copy
import warnings
from collections import Counter
from typing import Any

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.guide.base import BoundGuide
from csefe_pyro.inference.capture import Capture, shape_of
from csefe_pyro.inference.losses import Loss, OwnLoss
from csefe_pyro.inference.objectives import ELBO, MarginalLoss
from csefe_pyro.model.base import Model
from csefe_pyro.storage.registry import build
from csefe_pyro.testing import examples
from csefe_pyro.testing.failures import checking, require

_BATCHES_OF_A_SHAPE = 4


def check_capture(model: Model, guide: Any, data: Dataset, loss: Any = None) -> None:
    """Raises an ``AssertionError`` unless each shape of step can be recorded, and replays truly on other batches.

    It applies the rules of a CUDA graph on the CPU. A step may read nothing from the device, make no tensor from
    Python's numbers, and use no Python or NumPy value that changes between steps. The loss is ``cs.ELBO()`` by default,
    or the marginal loss where the guide is None.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "sugar", "milk"]])
    >>> cs.testing.check_capture(cs.Causes(data.items, dim=2), cs.BinningGuide(), data)
    """
    with examples.isolated(), warnings.catch_warnings(action="ignore"):
        model, guide, loss = copy.deepcopy((model, guide, loss))
        model.to(examples.CPU)
        if guide is not None:
            guide = guide if isinstance(guide, BoundGuide) else build("guide", guide).bind(model)
            examples.scatter(guide.part.to(examples.CPU), 0.1)
        loss = loss or (MarginalLoss() if guide is None else ELBO())
        loss = loss if isinstance(loss, Loss) else OwnLoss(loss)
        loss.capture, seen = Capture(True, checks_apart=1), Counter[Any]()
        with checking(model, "capture"):
            for epoch in range(_BATCHES_OF_A_SHAPE):
                for batch in model.batches(data, seed=epoch):
                    seen[shape := shape_of(batch, [])] += 1
                    if seen[shape] <= _BATCHES_OF_A_SHAPE:
                        examples.scatter(model, 0.02)
                        loss.backward(model, guide, batch)
                        require(loss.capture.refusal is None, f"{loss.capture.refusal}.")
