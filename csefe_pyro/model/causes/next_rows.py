"""What wraps the model of open rows, to make one of rows that show nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyro
import torch
from scipy import sparse
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.present import Present
from csefe_pyro.model import sites
from csefe_pyro.model.base import Model
from csefe_pyro.model.caller import Caller
from csefe_pyro.model.per_item import normal_prior
from csefe_pyro.model.substitution import replaced

_INTERCEPT_PRECISION = 3.0
Constants = tuple[Tensor, Tensor]


class NextRows(nn.Module):
    """One more change to the intercepts, and to each parameter of the terms that read the facts of rows.

    With no item shown, those terms must say all that a row's other items said before. So they are fitted again to
    every row, the empty ones too, under their own priors. The gamma distribution of a row's scale has the shape 1,
    which makes the sum of the rates the odds of presence.
    """

    def __init__(self, closed: Model) -> None:
        super().__init__()
        of_facts = tuple(f"terms/{at}/" for at, term in enumerate(closed.terms) if term.roles)
        keys = [key for key in closed.open_rows.changes if key.startswith(of_facts)]
        self.changes = nn.ParameterDict({key: torch.zeros_like(closed.open_rows.changes[key]) for key in keys})
        self.intercept, self.level = nn.Parameter(torch.zeros_like(closed.intercept)), nn.Parameter(torch.zeros(()))
        self.shape, self.calibration = nn.Buffer(torch.ones(())), nn.Buffer(torch.zeros(4, 3))
        self.trained = nn.Buffer(torch.tensor(False))
        self.requires_grad_(False)

    def around(self, opened: Any, constants: Constants | None = None) -> Any:
        """The open model with its parameters changed again. ``constants`` are its own, if they are known already."""
        values = {key.replace("/", "."): change for key, change in self.changes.items()}
        values = {name: attrgetter(name)(opened) + change for name, change in values.items()}
        values["intercept"] = opened.intercept + self.intercept + self.level
        model = replaced(opened, values | {"open_rows.shape": self.shape, "open_rows.calibration": self.calibration})
        del vars(model)["rate"]  # That of long contexts.
        if constants := constants or self.constants(opened):
            log_scale, calls = constants
            *terms, _ = model.terms  # The last is that of the open rows, which reads no facts.
            vars(model)["rate"] = partial(_rate, log_scale + self.intercept + self.level, calls, terms)
        return model

    @staticmethod
    def constants(opened: Any) -> Constants | None:
        """(items,) each: the log scale and the calls in an empty row with no facts, if only facts can change them."""
        if opened.has_own_parts:
            return None
        nothing = Rows(sparse.csr_array((1, len(opened.items))), device=opened.rho.device, dtype=opened.rho.dtype)
        line = nothing.lines(np.arange(1), open=True).crossed(np.arange(nothing.items)).contexts
        log_scale = opened.log_scale(line)
        return log_scale, sum((caller.call_rate(line, log_scale) for caller in opened.all_callers), 0 * log_scale)

    def program(self, opened: Any) -> Callable[[Batch], None]:
        """The Pyro program of rows that show nothing, in which those parameters of this that have gradients learn."""
        constants = self.constants(opened)

        def program(batch: Batch) -> None:
            changes = sites.register("csefe_next_rows", self)
            model = changes.around(opened, constants)
            of_intercepts = normal_prior(batch, _INTERCEPT_PRECISION, changes.intercept)
            pyro.factor("parameter_prior", model.log_prior(batch) + of_intercepts)
            rate = model.open_rows.saturated(model.rate(batch.contexts), batch.contexts)
            with sites.plate("targets", batch):
                pyro.sample("present", Present(rate), obs=batch.present)

        return program

    @torch.no_grad()
    def restart(self, opened: Any, rows: Batch) -> None:
        """Forgets what was learned. The level starts where a batch of rows is expected to hold as much as it does."""
        for tensor in (*self.parameters(), self.calibration):
            tensor.zero_()
        self.shape.fill_(1.0)
        for _ in range(3):
            odds = self.around(opened).rate(rows.contexts)
            self.level.add_(((rows.weight @ rows.present + 0.5) / (rows.weight @ (odds / (1 + odds)) + 0.5)).log())


def _rate(intercepts: Tensor, calls: Tensor, terms: list[Any], batch: Contexts) -> Tensor:
    """A shortcut to the model's rate, which spends nothing on the empty contexts."""
    log_scale = sum((term(batch) for term in terms), batch.of_items(partial(batch.lookup, intercepts)))
    more = (term.call_rate(batch, log_scale) for term in terms if isinstance(term, Caller))
    return log_scale.clamp(max=30).exp() * sum(more, batch.of_items(partial(batch.lookup, calls)))
