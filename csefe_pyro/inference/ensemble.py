"""A trained model as answers see it: averaged over draws of its global latents, with the zero weight undone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain, islice
from typing import Any

import torch
from pyro import poutine
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro.batching.batch import Batch
from csefe_pyro.errors import InputError
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.model.base import Model
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.inspection import Sites, inspect_sites
from csefe_pyro.model.latents import latent_attributes
from csefe_pyro.model.sites import is_global, unrecorded
from csefe_pyro.model.substitution import in_eval_mode, replaced
from csefe_pyro.model.traced import conditional_given

Draws = Sequence[Mapping[str, Tensor]]
"""For each draw, values by the name of a global site or of one of the model's parameters."""
# Small latents get the most draws, and tables of vectors as many as make this many numbers, or the fewest.
_FEWEST_DRAWS, _MOST_DRAWS, _NUMBERS = 16, 32, 20_000
_KEPT_NUMBERS = 50_000_000


class Ensemble:
    """The model at each of some ``draws``. A model of point estimates is an ensemble of one.

    :param sites: what ``inspect_sites`` found, if that is known already.
    :param spread: the ensemble whose members give the intervals, if that is not this one.
    """

    def __init__(
        self, model: Model, draws: Draws = (), sites: Sites | None = None, spread: Ensemble | None = None
    ) -> None:
        self.model, self.zero_weight, self.draws = model, model.zero_weight, draws
        self.sites, self._spread = sites or inspect_sites(model), spread

    @property
    def spread(self) -> Ensemble:
        """The ensemble whose members give the intervals."""
        return self._spread or self

    def __len__(self) -> int:
        return max(1, len(self.draws))

    @cached_property
    def centre(self) -> Ensemble:
        """The ensemble of one, at the mean of the draws."""
        if len(self.draws) < 2:
            return self
        means = {name: sum(draw[name].double() for draw in self.draws) / len(self) for name in self.draws[0]}
        typed = {name: torch.as_tensor(mean).to(self.draws[0][name]) for name, mean in means.items()}
        return Ensemble(self.model, [typed], self.sites)

    @property
    def varies_vectors(self) -> bool:
        """Whether the items' vectors differ between the draws, as latent ones do under a guide with any spread."""
        first, last = (self.draws[0], self.draws[-1]) if self.draws else ({}, {})
        return any(name in first and not torch.equal(first[name], last[name]) for name in ("rho", "alpha"))

    def members(self) -> Iterator[Ensemble]:
        """An ensemble of one for each draw."""
        if len(self) == 1:
            return iter([self])
        return iter(self._kept_members or (Ensemble(self.model, [draw], self.sites) for draw in self.draws))

    def models(self) -> Iterator[Model]:
        """The model with each draw in place of its attributes."""
        return (member._only[0] for member in self.members())

    def conditionals(self, batch: Batch) -> Iterator[Conditional]:
        """The conditional at each draw."""
        for model, draw in (member._only for member in self.members()):
            yield conditional_given(model, batch, draw) if self.sites.calls_pyro else model.conditional(batch)

    def conditional(self, batch: Batch) -> Conditional:
        """The conditional at the centre."""
        return next(self.centre.conditionals(batch))

    def answering(self, seed: int = 0, presence_only: bool = False) -> AbstractContextManager[None]:
        """The context to ask in. See ``repeatable``."""
        return repeatable(None if presence_only and self.model.exact_presence else seed)

    @cached_property
    def shares_draws(self) -> bool:
        """Whether a target's cost is free of its context's size."""
        with self.answering():
            return self.conditional(self.model.probe()).shares_draws

    def log_marginal(self, batch: Batch, draws: int) -> Tensor:
        """(targets,): log p(value | context), as the model was trained."""
        return self._log_mean(each.log_marginal(self._share(draws)) for each in self.conditionals(batch))

    def log_amounts(self, batch: Batch, draws: int) -> Tensor:
        """(n,): the same for a batch's sample of ``amounts``, given that they are present."""
        samples: Any = (each.selecting for each in self.conditionals(batch))
        return self._log_mean(each.log_marginal(self._share(draws)) for each in samples)

    def log_likelihoods(self, batch: Batch, draws: int, shift: float = 0.0) -> Tensor:
        """(2, lines), in double precision: each line's weighted sum of ``log_marginal``, and its sum of weights.

        ``shift`` is added to the log odds of presence, and leaves the values of present items as they are.
        """
        log_prob = self._log_mean(_shifted(each, self._share(draws), shift) for each in self.conditionals(batch))
        return torch.stack([batch.line_sums(batch.weight * log_prob), batch.line_sums(batch.weight)])

    def presence_logit(self, batch: Batch, draws: int) -> Tensor:
        """(targets,): the log odds that each target's item is present.

        A model trained with zeros at a lower weight has seen that much too little absence, so its odds are
        multiplied by the weight.
        """
        return mean_logit(self._true_logit(each, self._share(draws)) for each in self.conditionals(batch))

    @cached_property
    def _kept_members(self) -> list[Ensemble] | None:
        """The members are built once, unless they would take too much room."""
        if len(self) * sum(value.numel() for value in self.draws[0].values()) > _KEPT_NUMBERS:
            return None
        with torch.inference_mode(False), torch.no_grad():
            return [Ensemble(self.model, [draw], self.sites) for draw in self.draws]

    @cached_property
    def _only(self) -> tuple[Model, Mapping[str, Tensor]]:
        """Of an ensemble of one: the model at its draw, and the draw."""
        if not (draw := next(iter(self.draws), {})):
            return in_eval_mode(self.model), draw
        known = {*dict(self.model.named_parameters()), *self.model.counted_tables, *latent_attributes(self.model)}
        return replaced(in_eval_mode(self.model), {name: value for name, value in draw.items() if name in known}), draw

    def _true_logit(self, conditional: Conditional, draws: int) -> Tensor:
        logit = conditional.presence_logit(draws)
        return logit if conditional.open or self.zero_weight == 1 else logit + math.log(self.zero_weight)

    def _share(self, draws: int) -> int:
        return -(-draws // len(self))

    def _log_mean(self, terms: Iterator[Tensor]) -> Tensor:
        total = next(terms)
        for term in terms:
            total = torch.logaddexp(total, term)
        return total if len(self) == 1 else total - math.log(len(self))


def mean_logit(logits: Iterable[Tensor]) -> Tensor:
    """The log odds of the mean probability, from the log odds at each draw."""
    first, *second = islice(logits := iter(logits), 2)
    if not second:
        return first
    present, absent = first.sigmoid(), (-first).sigmoid()
    for logit in chain(second, logits):
        present += logit.sigmoid()
        absent += logit.neg().sigmoid_()
    return present.clamp(min=1e-37).log() - absent.clamp(min=1e-37).log()


def _shifted(conditional: Conditional, draws: int, shift: float) -> Tensor:
    """``log_marginal``, with ``shift`` added to the log odds of presence."""
    log_prob = conditional.log_marginal(draws)
    if not shift:
        return log_prob
    present = conditional.batch.value > 0
    log_absent = torch.where(present, logsigmoid(-conditional.presence_logit(draws)), log_prob)
    return log_prob + shift * present - (log_absent.exp() - math.exp(shift) * log_absent.expm1()).log()


def draw_latents(
    model: Model, guide: Callable[[Batch], Any] | None, names: Sequence[str], store: Mapping[str, Any] | None
) -> Draws:
    """Draws of the model's global latents from any Pyro guide, the same ones each time."""
    if not names:
        return []
    draws: list[dict[str, Tensor]] = []
    with unrecorded(store), repeatable(0):
        batch, wanted = model.probe(), 1
        while len(draws) < wanted:
            nodes: Any = {} if guide is None else poutine.trace(guide).get_trace(batch).nodes
            if missing := [name for name in names if name not in nodes or not is_global(nodes[name])]:
                raise InputError(
                    f"The model has the global latent {missing[0]}, which its guide does not sample. "
                    "Train and answer with guide.bind(model, latents=AutoNormal), or with a guide that samples it."
                )
            draws.append({name: nodes[name]["value"].detach().clone() for name in names})
            wanted = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _NUMBERS // sum(value.numel() for value in draws[0].values())))
    return draws
