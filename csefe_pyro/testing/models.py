"""The checks of a whole model, and so of its terms, its callers, its scorer and its pooling."""

from __future__ import annotations

import copy
import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.api.fitted import Fit
from csefe_pyro.batching.batch import Batch
from csefe_pyro.model.base import Model
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.model.parts import Part
from csefe_pyro.model.traced import conditional_given
from csefe_pyro.storage.registry import build, find
from csefe_pyro.testing import examples, gradients
from csefe_pyro.testing.enumeration import Answers, answered, enumerated
from csefe_pyro.testing.examples import Example, learned, pinned, prior_draw
from csefe_pyro.testing.failures import agree, all_failures, checking, require
from csefe_pyro.testing.rearranging import check_inputs
from csefe_pyro.testing.runs import check_saving, check_training
from csefe_pyro.testing.selections import every_selection


@all_failures()
def check_model(model: Model | type[Model] | str) -> None:
    """Raises an ``AssertionError`` unless the model's answers are those of its own Pyro program.

    It checks the sites and their scale, indifference to the layout of the batch, the callers, gradients, the answers
    against enumeration over the trace, saving and loading, and training. A built model is built again from its
    arguments, on the check's own items, so this is how to check a term, a caller, a scorer or a pooling.

    >>> cs.testing.check_model(cs.CSEFE(["tea", "milk"], dim=2, pooling=0.5))
    """
    with examples.isolated():
        rebuilt = _rebuilt(model)
        check_within(rebuilt, rebuilt)


def check_within(model: Model, part: Part) -> None:
    """The checks of a new model, whose faults are laid at one ``part``."""
    with checking(part, "preparation"):
        example = examples.example(model)
    with checking(part, "sites"):
        inspect_sites(model).refuse_stray_parameters()
        _check_scale(model, example.batch)
    batch, draw = example.batch, prior_draw(model)
    with torch.no_grad():
        check_inputs(part, lambda batch, _: _log_prob_of_one(model, draw, batch), batch)
    if model.exact_presence:
        with checking(part, "callers"):
            _check_callers(pinned(model), example)
    with checking(part, "gradients"):
        tensors = {name: each for name, each in learned(model).items() if name not in draw}
        # Under causes, presence alone teaches the rates.
        log_prob = _log_presence if model.exact_presence else _log_prob_of_one
        gradients.check_derivatives(partial(log_prob, model, draw, batch), tensors)
    check_answers(part, example)
    check_saving(part, Fit(model), lambda fit: _log_prob_of_one(fit.model, draw, batch))
    check_training(part, example, ["marginal", "elbo"])


@torch.no_grad()
def _check_callers(model: Any, example: Example) -> None:
    """On a list and on a grid, each caller's rate must be the sum of its rates by slot."""
    for batch in (example.batch, next(model.batcher(example.data, max_zeros=3).epoch(0))):
        contexts, counts = batch.contexts, batch.weight > 0
        log_scale = model.log_scale(contexts)
        for caller in model.all_callers:
            total, by_slot = caller.call_rate(contexts, log_scale), caller.rates_by_slot(contexts, log_scale)
            require(
                agree(total.expand(len(batch))[counts], by_slot.sum(-1)[counts]) and (by_slot >= 0).all(),
                f"the call_rate of {type(caller).__name__} is not the sum of its rates by slot, each from zero up.",
            )


def check_answers(part: Part, example: Example) -> None:
    """The example's ``evaluate``, ``complete`` and ``explain`` must equal enumeration over its trace."""
    with checking(part, "answers"):
        data, draw = examples.example_rows([4], np.unique(example.data.matrix.data).tolist()), prior_draw(example.model)
        fit = Fit(example.model, zero_weight=1.0)
        fit.record.draws = draws = [draw] if draw else []
        both = answered(fit, data), enumerated(example.model, data, draws)
        for name, found, exact in zip(Answers._fields, *both, strict=True):
            require(
                agree(found, exact),
                f"its answers and its Pyro program disagree on the {name.replace('_', ' ')}, by "
                f"{(found - exact).abs().max():.3g}.",
            )


def _rebuilt(model: Model | type[Model] | str) -> Model:
    family, items = find("model", model), examples.example_items()
    if isinstance(model, Model):
        settings = copy.deepcopy({name: value for name, value in model.settings.items() if name != "items"})
    else:
        settings = {"dim": examples.DIM} if "dim" in inspect.signature(family.__init__).parameters else {}
    return build("model", family, items, **settings).to(examples.CPU, torch.get_default_dtype())


@torch.no_grad()
def _check_scale(model: Model, batch: Batch) -> None:
    batch = replace(batch, scale=3.0)
    nodes: Any = poutine.trace(model).get_trace(batch).nodes
    for name in ["present"] if model.exact_presence else ["selection", "value"]:
        require(
            agree(torch.as_tensor(nodes[name]["scale"]), batch.scale * batch.weight),
            f"the site {name} must be scaled by batch.scale * batch.weight, or a batch does not stand for the data.",
        )


def _log_presence(model: Model, draw: dict[str, Tensor], batch: Batch) -> Tensor:
    return logsigmoid(conditional_given(model, batch, draw).presence_logit(1))


def _log_prob_of_one(model: Model, draw: dict[str, Tensor], batch: Batch) -> Tensor:
    """(targets,): that the value is 1, whatever value the batch holds."""
    selecting = conditional_given(model, batch, draw).of_every_target
    selections = every_selection(selecting.batch)
    log_joint = selecting.prior.log_prob(selections) + selecting.value(selections).log_prob(torch.ones(len(batch)))
    return log_joint.logsumexp(0) + (_log_presence(model, draw, batch) if model.exact_presence else 0)
