"""The lines of an explanation for a row's features and history, and for a researcher's own callers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from csefe_pyro.analysis.answers.completion import DRAWS
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.catalogue import texts
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.base import Model
from csefe_pyro.model.substitution import replaced


class FactLines:
    """A fact calls the target at the rate that it adds: the target's whole rate, less its rate with that fact missing.

    A rate is minus the log probability of absence, so every model has one.
    """

    def __init__(self, model: Model, rows: Rows) -> None:
        terms = [] if rows.facts is None else [term.labels(rows.facts) for term in model.terms]
        by_fact = {fact: labels for term in terms for fact, labels in term.items()}
        self._facts = list(by_fact)
        # A caller that fires from the context's slots shows in their lines.
        own = enumerate(getattr(model, "callers", ()))
        self._callers = {f"callers.{at}.call_rate": each.name for at, each in own if not each.calls_by_slot}
        by_fact |= {path: np.full(len(rows), f"({name})", object) for path, name in self._callers.items()}
        table = np.array(list(by_fact.values()), object).reshape(len(by_fact), len(rows)).T
        codes, labels = pd.factorize(np.where(table == "", None, table).ravel()) if by_fact else (table, [])  # type: ignore[call-overload]
        self.places = codes.reshape(table.shape)
        """(rows, facts): positions in ``labels``, or -1 where a row lacks the fact."""
        self.labels = [f"({label})" if label in texts(model.items) else str(label) for label in labels]

    def figures(self, ensemble: Ensemble, batch: Batch, cut: Cut) -> dict[str, Tensor]:
        """(targets, facts) columns of ``Fit.explain``. No fact called a target that is said to be absent."""
        present = (batch.value > 0)[:, None]

        def of(members: Iterable[Ensemble]) -> Tensor:
            return torch.stack([self._logits(each, batch) for each in members]).double()

        logits = of(ensemble.members() if cut.level else [ensemble])
        found = self._given_presence(logsigmoid(logits).logsumexp(0) - logsigmoid(-logits).logsumexp(0))
        found |= {"probability": found["probability"] * present, "effect": (logits[..., :1] - logits[..., 1:]).mean(0)}
        logits = logits if ensemble.spread is ensemble or cut.level is None else of(ensemble.spread.members())
        draws = (self._given_presence(one)["probability"] * present for one in logits)
        found |= cut.interval(draws, found["probability"], (0, 1))
        each_effect = logits[..., :1] - logits[..., 1:]
        return found | {f"effect_{end}": bound for end, bound in cut.interval(each_effect, found["effect"]).items()}

    def _logits(self, ensemble: Ensemble, batch: Batch) -> Tensor:
        """(targets, 1 + facts): the log odds of presence with every fact, and then without each."""
        facts = [] if batch.facts is None else map(batch.facts.without, self._facts)
        silenced = (replaced(ensemble.model, {path: _no_calls}) for path in self._callers)
        questions = [(ensemble, batch), *((ensemble, replace(batch, facts=fewer)) for fewer in facts)]
        logits = []
        for asked, about in questions + [(Ensemble(each, ensemble.draws, ensemble.sites), batch) for each in silenced]:
            # The same draws each time, so that their noise leaves the differences.
            with ensemble.answering(presence_only=True):
                logits.append(asked.presence_logit(about, DRAWS))
        return torch.stack(logits, 1)

    @staticmethod
    def _given_presence(logits: Tensor) -> dict[str, Tensor]:
        rates = softplus(logits).clamp(min=1e-300)
        whole, without = rates[:, :1], rates[:, 1:]
        calls = -(without - whole).clamp(max=0).expm1() + 0
        return {
            "probability": calls / -(-whole).expm1(),
            "error": torch.zeros_like(calls),
            "prior": calls,
            "score": (whole / without).log(),
            "without": -(-without).expm1(),
        }


def _no_calls(batch: object, log_scale: Tensor) -> Tensor:
    return torch.zeros_like(log_scale)
