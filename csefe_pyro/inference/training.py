"""The loop around ``SVI.step``: epochs, validation, the learning rate, and the best state so far."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Question
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import TrainingError
from csefe_pyro.guide.foreign import autoguides_of
from csefe_pyro.inference.averaging import RunningMean, TailMean
from csefe_pyro.inference.costs import check_training, long_row_notes
from csefe_pyro.inference.distributed import AveragedGradients, Team
from csefe_pyro.inference.isolation import derive_seed, repeatable, seeded
from csefe_pyro.inference.losses import Loss, OwnLoss
from csefe_pyro.inference.optimizer import Adam
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.scales import MOST_BATCHES, is_due, rescale
from csefe_pyro.inference.stock_losses import check_loss
from csefe_pyro.inference.validation import Validation
from csefe_pyro.model.per_item import per_item_modules
from csefe_pyro.model.sites import PYRO_LOCK

MAX_EPOCHS = 300
EPOCHS_WITHOUT_VALIDATION = 30
_VALIDATION_ROWS = 10_000
_MOST_HALVINGS = 6
# An epoch that goes wrong is taken again from the best state, at this share of the rate, so many times in a run.
_SETBACK_SHARE, _MOST_SETBACKS = 0.25, 4
_CHECK_DRAWS = 8
# A guide's or a baseline's network takes this share of the learning rate, and its ``PerItem`` tables the whole.
# At the full rate, a network's ReLUs die while the scores are still near zero and it has nothing to learn.
_NETWORK_SHARE = 0.125


class _DivergedError(Exception):
    """An epoch went wrong, in the way that the message says."""


class Trainer:
    """Runs Pyro's ``SVI`` an epoch at a time, in a parameter store of its own.

    An epoch ends at a mean of the weights over its steps. The learning rate is halved after each epoch that makes no
    progress on the validation rows. An epoch that diverges is taken again from the best state, at a lower rate. All
    random numbers follow from the seed and the epoch, so ``state`` is all that a resumed run needs.

    :param rates: a multiple of the learning rate for some parameters.
    """

    def __init__(
        self,
        record: Record,
        train: Dataset,
        valid: Dataset | None,
        team: Team,
        loss: Any = None,
        optim: PyroOptim | None = None,
        capture: bool | None = None,
        rates: dict[Tensor, float] | None = None,
        **batching: Any,
    ) -> None:
        model, settings, guide = record.model, record.settings, record.guide or record.latents
        self.record, self.settings, self.team = record, settings, team
        self.best: dict[str, Tensor] | None = None
        loss = loss or settings.loss(model, capture)
        networks = {"guide": record.part, "baseline": getattr(loss, "network", None)}
        trained = {"model": model, **networks, "latents": nn.ModuleList(autoguides_of(guide)) or None}
        self.modules = nn.ModuleDict({name: part for name, part in trained.items() if part is not None})
        self.modules.to(team.device).train()
        self._store = record.store = record.store or {"params": {}, "constraints": {}}
        ensemble = record.ensemble().centre
        # The validation score is the model's alone, so it says nothing of a guide for a frozen model.
        if not (record.sites.latents or any(each.requires_grad for each in model.parameters())):
            valid = None
        if valid is not None and len(valid) > _VALIDATION_ROWS:
            valid = valid.take(np.linspace(0, len(valid) - 1, _VALIDATION_ROWS).astype(int))
        self._rows, self._capture, self._batching = (train, valid), capture, batching
        self._best_lines: Tensor | None = None
        self._lines: Tensor | None = None
        self._make_batchers()
        pairwise = model.pairwise and not (settings.objective == "marginal" and ensemble.shares_draws)
        check_training(self.modules, loss, self._fixed_batch, pairwise and not model.exact_presence)
        check_loss(loss, model, guide, self._fixed_batch)
        if pairwise and not train.ordered:
            record.notes += long_row_notes(train)
        shares = _shares(model.likelihood, *model.recipe.likelihood_rates)
        for part in filter(None, networks.values()):
            shares |= _shares(part, _NETWORK_SHARE, 1.0)
        shares |= rates or {}
        self._mean = (RunningMean if model.recipe.running_mean else TailMean)(self.steps)
        self._optim = optim or Adam(settings.learning_rate, model.recipe.betas(self.steps), shares)
        self._loss: Any = loss if hasattr(loss, "loss_and_grads") else OwnLoss(loss, capture)
        optim = self._optim if team.size == 1 else AveragedGradients(self._optim)
        self._svi = SVI(model, guide, optim, self._loss.loss, self._backward)
        self._waiting_state: dict[str, Any] = {}
        self._setbacks = self._earlier_steps = 0
        self._falls_over = math.inf
        self._first_score = self._fixed_score()

    @property
    def history(self) -> list[dict[str, float]]:
        """The record's epochs."""
        return self.record.epochs

    @property
    def finished(self) -> bool:
        """Whether the epochs asked for have run, or else whether progress has stopped."""
        if self.settings.epochs is not None or self._validation is None:
            return len(self.history) >= (self.settings.epochs or EPOCHS_WITHOUT_VALIDATION)
        patience, stalls = self.settings.patience, self._stalls()
        if len(self.history) >= MAX_EPOCHS or sum(stalls[-patience:]) < patience:
            return len(self.history) >= MAX_EPOCHS
        # The score still falls when the model overfits. Otherwise the best epoch may have been a lucky one.
        recent = [record["validation"] for record in self.history[-patience:]]
        return recent[-1] == min(recent) or sum(stalls) >= patience + self.record.model.recipe.extra_halvings

    def run_epoch(self, on_step: Callable[[], object] = lambda: None) -> None:
        """Trains on every batch once, validates, and adds a record to ``history``."""
        fallback = self.best or self._snapshot()
        while True:
            try:
                record = self._attempt(len(self.history) + 1, on_step)
                break
            except _DivergedError as error:
                self._go_back(fallback, str(error))
        if not any(record["validation"] <= earlier["validation"] for earlier in self.history):
            self.best, self._best_lines = self._snapshot(), self._lines
        self.history.append(record)
        if is_due(len(self.history), self.steps) and not self.finished:
            self._rescale()
        self._step_schedulers(record)

    def keep_best(self) -> None:
        """Puts the weights of the best epoch, if one has ended, into the model and the guide."""
        if self.best is not None:
            # The scales of the priors stay at their latest estimates, for any training that follows.
            weights = {name: each for name, each in self.best.items() if not name.endswith(".tightness")}
            self.modules.load_state_dict(weights, strict=False)
        if self.record.part is not None:
            self.record.part.trained = True

    def run_steps(self, steps: float, falling: bool = False) -> None:
        """Trains for about so many steps, and at least an epoch. Its mean of the weights soon forgets their start."""
        self._earlier_steps, epochs = round(steps), max(1, round(steps / self.steps))
        self._falls_over = epochs * self.steps if falling else math.inf
        for _ in range(epochs):
            self.run_epoch()

    def going_on(self, record: Record, data: Dataset) -> Trainer:
        """One for other rows, with no validation, that has the same loss and the same state of the optimiser."""
        return Trainer(record, data, None, self.team, self._loss, self._optim, self._capture)

    def anew(self, record: Record, data: Dataset, **options: Any) -> Trainer:
        """The same with a new optimiser of the library's own."""
        return Trainer(record, data, None, self.team, self._loss, None, self._capture, **options)

    def start_anew(self, seed: int, weights: np.ndarray) -> None:
        """Forgets its epochs and its optimiser's state. From now on each training row counts for its (rows,) weight."""
        self.settings, self.batcher.weights = replace(self.settings, seed=seed), weights
        self.record.epochs, self.best, self._mean.latest, self._setbacks = [], None, None, 0
        self._optim.set_state({})

    def state(self) -> dict[str, Any]:
        """With ``history`` and ``best``, what ``restore`` needs."""
        with self._in_own_store():
            optimizer = self._optim.get_state() or self._waiting_state
        frozen = self._frozen()
        weights = {name: tensor for name, tensor in self.modules.state_dict().items() if name not in frozen}
        return {"weights": weights, "optimizer": optimizer, "latest": self._mean.latest, "setbacks": self._setbacks}

    def restore(self, state: dict[str, Any], history: list[dict[str, float]], best: dict[str, Tensor]) -> None:
        """Goes back to the end of an epoch."""
        best = {name: tensor.clone() for name, tensor in self.modules.state_dict().items()} | best
        self.modules.load_state_dict(best)
        self._make_batchers()  # They follow what the model knows of its training rows.
        self._setbacks = state["setbacks"]
        self._best_lines = None if self._validation is None else self._validation.run()[1]
        self.modules.load_state_dict(best | state["weights"])
        self._mean.latest = state.get("latest")
        self._optim.set_state(state["optimizer"])
        self._waiting_state, self.record.epochs, self.best = state["optimizer"], history, best

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Takes those of an earlier version's weights that mean what they did."""
        own = self.modules.state_dict()
        same = {name: each for name, each in weights.items() if name in own and each.shape == own[name].shape}
        self.modules.load_state_dict({name: same[name] for name in same if ".questions." not in name}, strict=False)
        self._make_batchers()

    def _make_batchers(self) -> None:
        (train, valid), model, settings = self._rows, self.record.model, self.settings
        linear = self.record.ensemble().centre.shares_draws
        self.batcher = settings.batcher(model, train, linear and settings.objective == "marginal", **self._batching)
        self._validation = None
        if valid is not None:
            batcher = settings.batcher(model, valid, linear, min_batches=2)
            self._validation = Validation(self.record, batcher, self.team, self._capture)
        self.steps, self._fixed_batch = -(-len(self.batcher) // self.team.size), next(self.batcher.epoch(0))

    def _attempt(self, epoch: int, on_step: Callable[[], object]) -> dict[str, float]:
        """The epoch's record."""
        rate = math.nan
        if isinstance(self._optim, Adam):
            share = 0.5 ** min(sum(self._stalls()), _MOST_HALVINGS) * _SETBACK_SHARE**self._setbacks
            rate = self.settings.learning_rate * share
            self._optim.betas = self.record.model.recipe.betas(self._earlier_steps + epoch * self.steps)
        wall, cpu = time.perf_counter(), time.process_time()
        seed = derive_seed(self.settings.seed, epoch, self.team.rank)
        with seeded(seed, self.team.device):
            loss = self._train(epoch, rate, on_step)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        loss, cpu = self.team.total(loss, cpu)
        if not math.isfinite(loss):
            raise _DivergedError(f"The loss became {loss} in epoch {epoch}.")
        if not all(weight.isfinite().all() for weight in self.modules.parameters() if weight.requires_grad):
            raise _DivergedError(f"Some parameters were not finite at the end of epoch {epoch}.")
        (validation, stalled), first = self._validate(epoch), self._first_score
        improved = self.history and all(validation > earlier["validation"] for earlier in self.history)
        if not improved and (score := self._fixed_score()) < first - abs(first):
            raise _DivergedError(
                f"The log-likelihood of a batch fell from {first:.3g} to {score:.3g} in epoch {epoch}."
            )
        return {
            "epoch": epoch,
            "objective": -loss / len(self.batcher) / self.batcher.total_weight,
            "validation": validation,
            "stalled": stalled,
            "learning_rate": rate,
            "seconds": wall,
            "cpu_seconds": cpu,
            "steps": self.steps,
        }

    def _rescale(self) -> None:
        """Sets the validation rows against as many batches of training rows."""
        (train, valid), model = self._rows, self.record.model
        if valid is None or self._validation is None or not model.tuned_priors():
            return
        held_out = [
            replace(each, scale=each.scale * len(train) / len(valid))
            for question in Question
            for each in [each for each in self._validation.batches if each.question == question][:MOST_BATCHES]
        ]
        wanted, sample = Counter(each.question for each in held_out), []
        seed = derive_seed(self.settings.seed, len(self.history), self.team.rank, 1)
        for batch in self.batcher.epoch(seed):
            wanted[batch.question] -= 1
            sample += [batch] * (wanted[batch.question] >= 0)
            if max(wanted.values()) <= 0:
                break
        rescale(model, self._validation.lines, sample, held_out, self.team)

    def _go_back(self, weights: dict[str, Tensor], what: str) -> None:
        """Returns to sound weights, and lowers the rate if that may still help. A user's optimiser keeps its own."""
        self.modules.load_state_dict(weights)
        if not isinstance(self._optim, Adam) or self._setbacks == _MOST_SETBACKS:
            rate = "a far lower rate did not help" if self._setbacks else "the rate of `optim=` may be too high"
            raise TrainingError(
                f"{what} Training cannot go on: {rate}. Other likely causes are very large values in the contexts "
                "(use `context_values='log'`), or a custom part that gives some selection or value no probability "
                "(check it with csefe_pyro.testing)."
            )
        self._setbacks += 1
        self._mean.latest = None
        self._optim.set_state({})
        self.record.notes.append(f"{what} Training went back to its best state, at a quarter of the learning rate.")

    def _step_schedulers(self, record: dict[str, float]) -> None:
        """A Pyro scheduler takes a step after each epoch. One that watches for a plateau is given a loss."""
        if isinstance(self._optim, PyroLRScheduler):
            for scheduler in self._optim.optim_objs.values():
                if isinstance(scheduler, ReduceLROnPlateau):
                    score = record["objective" if self._validation is None else "validation"]
                    scheduler.step(score if scheduler.mode == "max" else -score)
                else:
                    scheduler.step()

    def _snapshot(self) -> dict[str, Tensor]:
        frozen = self._frozen()
        return {name: each if name in frozen else each.clone() for name, each in self.modules.state_dict().items()}

    def _fixed_score(self) -> float:
        """The log-likelihood of one training batch, with fixed draws. Neither noise nor overfitting lowers it."""
        with repeatable(0):
            total, weight = self.record.ensemble().centre.log_likelihoods(self._fixed_batch, _CHECK_DRAWS).sum(1)
        return self.team.total(float(total / weight))[0] / self.team.size

    @contextmanager
    def _in_own_store(self) -> Iterator[None]:
        """Held for one step at a time, so that other threads can answer in between."""
        store: Any = pyro.get_param_store()
        with PYRO_LOCK, store.scope(self._store), unvalidated(), torch.enable_grad():
            yield

    def _frozen(self) -> set[str]:
        """The parameters that no epoch changes, of which one copy is enough."""
        return {name for name, parameter in self.modules.named_parameters() if not parameter.requires_grad}

    def _stalls(self) -> list[bool]:
        return [bool(record["stalled"]) for record in self.history]

    def _train(self, epoch: int, rate: float, on_step: Callable[[], object]) -> float:
        weights = [parameter.data for parameter in self.modules.parameters() if parameter.requires_grad]
        self._mean.begin(weights, self._earlier_steps + (epoch - 1) * self.steps)
        self._total = torch.zeros((), dtype=torch.float64, device=self.team.device)
        for step, (batch, idle) in enumerate(self._batches(epoch)):
            self._idle = idle
            if isinstance(self._optim, Adam):
                self._optim.learning_rate = rate * (1 - ((epoch - 1) * self.steps + step) / self._falls_over)
            if isinstance(self._svi.optim, AveragedGradients):
                self._svi.optim.idle = idle
            with self._in_own_store():
                self._svi.step(batch)
            # A GPU is not waited for, and several processes must end an epoch together.
            if self._total.is_cpu and self.team.size == 1 and not self._total.isfinite():
                return float(self._total)
            self._mean.after(step)
            on_step()
        self._mean.end()
        return float(self._total)

    def _backward(self, *arguments: Any) -> float:
        """For ``SVI.step``, which would wait for the device to read a loss."""
        loss = (self._loss.backward if isinstance(self._loss, Loss) else self._loss.loss_and_grads)(*arguments)
        self._total += 0.0 if self._idle else loss
        return 0.0

    def _batches(self, epoch: int) -> Iterator[tuple[Batch, bool]]:
        """This process's batches. One that runs out early goes through the motions, so that none waits on it."""
        seed = derive_seed(self.settings.seed, epoch)
        own = self.batcher.epoch(seed, rank=self.team.rank, ranks=self.team.size)
        for _ in range(self.steps):
            batch = next(own, None)
            yield (next(self.batcher.epoch(seed)), True) if batch is None else (batch, False)

    def _validate(self, epoch: int) -> tuple[float, bool]:
        """The validation log-likelihood, and whether finished rows, which teach all questions, have stopped gaining."""
        if self._validation is None:
            return math.nan, False
        score, self._lines = self._validation.run()
        if not math.isfinite(score):
            raise _DivergedError(f"The validation log-likelihood was {score} after epoch {epoch}.")
        recipe, steps = self.record.model.recipe, self.batcher.steps[Question.FINISHED] / self.team.size
        if self._best_lines is None or epoch * steps <= recipe.fewest_steps:
            return score, False
        gain, error = self._validation.summed(self._lines - self._best_lines)
        error = max(error, self._validation.summed(self._lines)[1] * steps / recipe.steps_an_error)
        return score, gain < recipe.min_gain + recipe.errors * error


TrainerOf = Callable[..., Trainer]
"""Takes a record and its rows."""


def _shares(part: nn.Module, shared: float, per_item: float) -> dict[Tensor, float]:
    """The multiple of the learning rate for each of a part's parameters."""
    tables = {table.table for table in per_item_modules(part).values()}
    return {parameter: per_item if parameter in tables else shared for parameter in part.parameters()}
