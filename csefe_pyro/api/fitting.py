"""``fit``: from data and choices to a trained model."""

from __future__ import annotations

import copy
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyro.optim import PyroOptim
from tqdm import tqdm

from csefe_pyro.api.checkpoints import Checkpoints
from csefe_pyro.api.fitted import Fit, load
from csefe_pyro.api.presets import MODEL_OPTIONS, PRESET_TRAINING, build_model, build_part
from csefe_pyro.api.scoring import on_model_items
from csefe_pyro.api.warm_start import carry_over, widened
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.wording import counted
from csefe_pyro.errors import InputError, TrainingError
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.isolation import choose_device, seeded
from csefe_pyro.inference.objectives import MarginalLoss
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import EPOCHS_WITHOUT_VALIDATION, Trainer
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.priors import NON_EMPTY
from csefe_pyro.model.start import start

Callback = Callable[[Fit], object]
_TRAINING_OPTIONS = tuple(field.name for field in fields(Settings))


def fit(
    train: Dataset,
    model: CSEFE | None = None,
    guide: Guide | BoundGuide | str | None = None,
    *,
    valid: Dataset | None = None,
    preset: str | None = None,
    device: str | torch.device | None = None,
    optim: PyroOptim | None = None,
    loss: Any = None,
    callbacks: Iterable[Callback] = (),
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    warm_start: Fit | str | os.PathLike[str] | None = None,
    names: Mapping[Any, str] | str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Fit:
    """Trains a model with Pyro's ``SVI``, and returns it at its best epoch.

    Args:
        model: trained in place. By default one is built from ``preset``: ``recommended`` or ``paper``.
        guide: a part, which is trained in place, a name, or ``"FILE.py:CLASS"``. The binning guide by default.
        valid: rows that decide when to stop. With neither these nor ``epochs``, a tenth is held out.
        device: CUDA when present, by default.
        optim: a Pyro optimiser, in place of Adam and its schedule.
        loss: anything that ``SVI`` takes, in place of ``objective``.
        callbacks: each is called with the fit after every epoch, and stops training by returning True.
        out: a folder for the result, and for a checkpoint after every epoch.
        resume: goes on from the checkpoint in ``out``.
        warm_start: a fit or saved run to start from. The data may have new items.
        names: titles for the items, as a dict or a file.
        progress: prints notes on standard error, and a bar if that is a terminal or a notebook.

    Options that override the preset: ``dim``, ``likelihood``, ``trials``, ``prior``, ``beta``, ``penalty``,
    ``pooling``, ``size_effect`` and ``context_values``. See ``CSEFE``; a part may be given by name.
    A prior or likelihood given here is copied, and the trained one is in the fit's ``model``.

    Options for training: ``objective`` (``elbo``, ``importance`` or ``marginal``), ``particles``,
    ``baseline`` (``leave-one-out``, ``learned`` or ``none``), ``zero_weight``, ``max_zeros`` (sampled for a
    row), ``batch_pairs``, ``learning_rate``, ``epochs`` (runs exactly so many), ``patience`` and ``seed``.

    Ctrl-C returns the best fit so far, with ``finished`` false.
    """
    unknown = set(options) - {*MODEL_OPTIONS, *_TRAINING_OPTIONS}
    if unknown:
        raise TypeError(f"fit() got unexpected keyword arguments: {', '.join(sorted(unknown))}")
    chosen, training = (
        {name: options[name] for name in group if options.get(name) is not None}
        for group in (MODEL_OPTIONS, _TRAINING_OPTIONS)
    )
    _check_arguments(train, valid, model, bool(chosen or preset or warm_start))
    if resume and (out is None or overwrite):
        raise InputError("--resume needs the folder of the run as --out, and does not go with --overwrite.")
    team = Team.join(choose_device(device))
    old = warm_start if warm_start is None or isinstance(warm_start, Fit) else _load_old(warm_start, guide, chosen)
    basis = preset or ("recommended" if model is None else "paper")
    if basis not in PRESET_TRAINING:
        raise InputError(f"The preset is one of {', '.join(PRESET_TRAINING)}, not {preset!r}.")
    defaults = Settings(**PRESET_TRAINING[basis]) if old is None else replace(old._settings, epochs=None)
    settings = replace(defaults, **training)
    if isinstance(loss, MarginalLoss):
        settings = replace(settings, objective="marginal")

    notes: list[str] = []
    if old is not None:
        model = widened(old, train.items, chosen, preset)
        notes.append(
            f"Started from an earlier fit, with {counted(len(model.items) - len(old.model.items), 'new item')}."
        )
    elif model is None:
        values = np.concatenate([part.matrix.data for part in (train, valid) if part is not None])
        model, notes = build_model(basis, chosen, train, values, settings.seed)
    train = on_model_items(model, train, "the training rows")[0]
    if valid is not None:
        valid = on_model_items(model, valid, "the validation rows")[0]
    elif settings.epochs is None:
        train, valid, settings = _hold_out(train, settings, notes)
    _note_contexts(train, notes)

    model.latent_vectors = False
    with seeded(settings.seed, team.device), torch.no_grad():
        if not model.intercept.any():
            start(model, train, settings.zero_weight)
        bound = _bind(guide or (old and old.guide), model, train, settings, old, asked=guide is not None)
    if old is not None:
        carry_over(old.model, model)

    result = Fit(model, bound)
    result.notes, result.reading, result.finished = notes, dict(train.reading), False
    result.names = names or (old.names if old else {})
    result._settings, result._rows = settings, len(train)
    trainer = Trainer(model, bound, train, valid, settings, team, loss, optim)
    checkpoints, resumed = None, None
    if out is not None:
        extras = {
            "the optimiser": getattr(optim.pt_optim_constructor, "__name__", "custom") if optim else None,
            "the loss": loss and type(loss).__name__,
        }
        checkpoints = Checkpoints(Path(out).expanduser(), result, trainer, train, valid, extras)
        resumed = checkpoints.open(resume, overwrite)
    if progress and team.leads:
        for note in filter(None, [*notes, resumed]):
            print(note, file=sys.stderr)
    _train(result, trainer, checkpoints, list(callbacks), progress and team.leads)
    return result


def _check_arguments(train: Dataset, valid: Dataset | None, model: CSEFE | None, builds_model: bool) -> None:
    for data in [train] if valid is None else [train, valid]:
        if not isinstance(data, Dataset):
            raise InputError(
                f"Expected a Dataset, not a {type(data).__name__}. Make one with cs.read, or with "
                "cs.Dataset.from_frame, from_sparse or from_baskets."
            )
    _note_contexts(train, [])
    if model is not None and not isinstance(model, CSEFE):
        raise InputError(f"The model must be a cs.CSEFE, not a {type(model).__name__}. Pass validation rows as valid=.")
    if model is not None and builds_model:
        raise InputError("Pass a model, or else a preset, model options or a warm start to build one, but not both.")


def _note_contexts(train: Dataset, notes: list[str]) -> None:
    if train.lengths.max(initial=0) < 2:
        raise InputError(
            "No row has two or more items, so no item ever has a context to learn from. Check that --row names "
            "what the items share, such as a basket, a customer or a checklist."
        )
    alone = int((train.lengths == 1).sum())
    if alone:
        notes.append(
            f"Left out {counted(alone, 'target')} with no context: the items of one-item rows. Their zeros stay."
        )


def _load_old(folder: str | os.PathLike[str], guide: Any, chosen: dict[str, Any]) -> Fit:
    return load(
        folder,
        prior=chosen.get("prior"),
        likelihood=chosen.get("likelihood"),
        guide=getattr(guide, "part", guide),
    )


def _hold_out(data: Dataset, settings: Settings, notes: list[str]) -> tuple[Dataset, Dataset | None, Settings]:
    order = np.random.default_rng(settings.seed % 2**64).permutation(len(data))
    valid, train = (data.take(np.sort(part)) for part in np.split(order, [len(data) // 10]))
    if min(part.lengths.max(initial=0) for part in (train, valid)) < 2:
        notes.append(f"There are too few rows to hold some out, so all train, for {EPOCHS_WITHOUT_VALIDATION} epochs.")
        return data, None, replace(settings, epochs=EPOCHS_WITHOUT_VALIDATION)
    notes.append(f"Held out a tenth of the rows ({len(valid):,}) to decide when to stop.")
    return train, valid, settings


def _bind(
    guide: Any, model: CSEFE, train: Dataset, settings: Settings, old: Fit | None, asked: bool
) -> BoundGuide | None:
    """The guide that was asked for, else the warm start's, else the default for this prior."""
    if settings.objective == "marginal":
        if asked:
            raise InputError(
                "The marginal objective draws from the prior, and uses no guide. Leave out --guide, or use "
                "--objective elbo or importance."
            )
        return None
    default = "binning" if model.prior.support == NON_EMPTY else "prior"
    part = build_part("guide", getattr(guide, "part", guide) or default)
    inherited = old.guide.part if old and old.guide and type(old.guide.part) is type(part) else None
    if inherited is not None:
        part = copy.deepcopy(inherited)
    longest = int(train.lengths.max())
    if part.max_context is not None and longest > part.max_context:
        raise InputError(
            f"The {part.name} guide takes contexts of at most {part.max_context} items, but the longest row has "
            f"{longest}. Use the binning or tilted guide, or the marginal objective."
        )
    bound = part.bind(model)
    part.prepare(train)
    if inherited is not None:
        carry_over(inherited, part)
    return bound


def _train(
    result: Fit, trainer: Trainer, checkpoints: Checkpoints | None, callbacks: list[Callback], progress: bool
) -> None:
    watched = progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    bar = tqdm(total=trainer.steps, disable=not watched, leave=False, unit="step", mininterval=0.25)
    try:
        with bar:
            while not trainer.finished:
                bar.set_description(f"epoch {len(trainer.history) + 1}", refresh=False)
                bar.reset()
                trainer.run_epoch(bar.update)
                result._set_history(trainer.history)
                bar.set_postfix(result.history.iloc[-1][["objective", "validation"]].dropna().to_dict(), refresh=False)
                if checkpoints:
                    checkpoints.save_epoch()
                stops = [callback(result) for callback in callbacks]
                if trainer.team.total(sum(stop is True or stop is np.True_ for stop in stops))[0]:
                    break
        result.finished = True
        trainer.keep_best()
        result._set_history(trainer.history)
        if checkpoints:
            checkpoints.save_result()
    except KeyboardInterrupt:
        result.finished = False
        trainer.keep_best()
        result._set_history(trainer.history)
        way_on = "Pass it as warm_start to go on."
        if checkpoints:
            checkpoints.save_interrupted()
            way_on = f"It is saved as {checkpoints.checkpoint}. Repeat the command with --resume to go on."
        warnings.warn(
            f"Interrupted after {counted(len(trainer.history), 'epoch')}. The best model so far is kept. {way_on}",
            stacklevel=3,
        )
    except TrainingError as error:
        trainer.keep_best()
        raise TrainingError(f"{error} {checkpoints.last_good()}" if checkpoints else str(error)) from error
