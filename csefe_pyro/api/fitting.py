"""``fit``: from data and choices to a trained model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from pyro.optim import PyroOptim
from tqdm import tqdm

from csefe_pyro.api import inputs
from csefe_pyro.api.fitted import Fit, load
from csefe_pyro.api.guides import attach_guides
from csefe_pyro.api.kinds import check_presence
from csefe_pyro.api.presets import MODEL_OPTIONS, build_model, choose_preset, implied_by, training_settings
from csefe_pyro.api.warm_start import carry_over, keep_open_rows, widened
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.overlap import without_rows_of
from csefe_pyro.data.sketch import counts_apart_from, new_rows
from csefe_pyro.errors import InputError, TrainingError
from csefe_pyro.guide.foreign import autoguides_of, part_of
from csefe_pyro.guide.latents import Latents
from csefe_pyro.inference import closing, refresh
from csefe_pyro.inference.bootstrap import DRAWS, draws_wanted
from csefe_pyro.inference.devices import choose_device
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.heap import freed_memory_kept
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.inference.objectives import MarginalLoss
from csefe_pyro.inference.posterior import Refits
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import Trainer
from csefe_pyro.model.base import Model
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.notes import is_watched, tell
from csefe_pyro.phrases import counted
from csefe_pyro.storage.checkpoints import Checkpoints
from csefe_pyro.storage.codec import encode
from csefe_pyro.storage.files import as_path
from csefe_pyro.storage.locks import locking_out

Callback = Callable[[Fit], object]
_TRAINING_OPTIONS = tuple(field.name for field in fields(Settings))


@locking_out
def fit(
    train: Dataset,
    model: Model | type[Model] | str | None = None,
    guide: Any = None,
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
    earlier: inputs.Earlier = None,
    names: Mapping[Any, str] | str | os.PathLike[str] | None = None,
    progress: bool = True,
    latents: Latents | None = None,
    uncertainty: bool | int | None = None,
    capture: bool | None = None,
    **options: Any,
) -> Fit:
    """Trains a model with Pyro's ``SVI``, and returns it at its best epoch.

    :param model: a built one, which is trained in place, or a class or ``"FILE.py:CLASS"`` to build. By default
        ``preset`` says which: ``recommended`` (causes), ``pooled`` or ``paper``.
    :param guide: a part, which is trained in place, a name, ``"FILE.py:CLASS"``, or an ``AutoGuideList`` that ends with
        a bound guide. The binning guide by default.
    :param valid: rows that decide when to stop. With neither these nor ``epochs``, a tenth is held out, and a last pass
        then learns from those too.
    :param device: CUDA when present, by default.
    :param optim: a Pyro optimiser, in place of Adam and its schedule. A Pyro scheduler is stepped after each epoch.
    :param loss: a loss for ``SVI``, in place of ``objective``. One of Pyro's that cannot train the model is refused.
    :param callbacks: each is called with the fit after every epoch, and stops training by returning True.
    :param out: a folder for the result, and for a checkpoint after every epoch.
    :param resume: goes on from the checkpoint in ``out``.
    :param warm_start: a fit or saved run to go on from. New rows add to what it knows, and may have new items.
    :param earlier: rows that count as the training rows' history, and are not trained on.
    :param names: titles for the items, as a dict or a file.
    :param progress: prints notes on standard error, and a bar if that is a terminal or a notebook.
    :param latents: an autoguide, or its class, for the model's global latents. ``AutoNormal`` by default.
    :param uncertainty: fits the model again with random weights on its rows: 20 times, or so many. Answers then give
        intervals. A warm start keeps any that it has, unless this is False.
    :param capture: records a step once for each shape of batch, and replays it. By default that is done on CUDA.

    Options that override the preset: ``dim``, ``likelihood``, ``trials``, ``prior``, ``beta``, ``penalty``,
    ``pooling``, ``size_effect``, ``context_values``, ``terms``, ``callers``, ``scorer``, ``partners``, ``feedback``,
    ``latent_vectors`` and ``window``. See ``Causes`` and ``CSEFE``; a part may be given by name. With no ``preset``,
    one that only the paper's model has selects ``paper``, or ``pooled`` if it is a likelihood. A prior or likelihood
    given here is copied, and the trained one is in the fit's ``model``.

    Options for training: ``objective`` (``elbo``, ``importance``, ``vimco`` or ``marginal``), ``particles``,
    ``baseline`` (``leave-one-out``, ``learned`` or ``none``), ``zero_weight``, ``max_zeros`` (sampled for a
    row), ``batch_pairs``, ``learning_rate``, ``epochs`` (runs exactly so many), ``patience`` and ``seed``.

    Ctrl-C returns the best fit so far, with ``finished`` false, and so does a lack of memory after the last epoch.
    Any other error in training carries that fit as its attribute ``fit``. ``Fit.finish`` runs the stages that it lacks.
    """
    unknown = set(options) - {*MODEL_OPTIONS, *_TRAINING_OPTIONS}
    if unknown:
        raise TypeError(f"fit() got unexpected keyword arguments: {', '.join(sorted(unknown))}")
    chosen, training = (
        {name: options[name] for name in group if options.get(name) is not None}
        for group in (MODEL_OPTIONS, _TRAINING_OPTIONS)
    )
    if torch.is_inference_mode_enabled():
        raise InputError("Nothing can be trained under torch.inference_mode(). Call fit outside it.")
    inputs.check_training_data(train, valid)
    _check_arguments(model, bool(chosen or preset), warm_start is not None)
    if resume and (out is None or overwrite):
        raise InputError("`resume=True` needs the folder of the run as `out=`, and does not go with `overwrite=True`.")
    folder, team = None if out is None else as_path(out), Team.join(choose_device(device), device)
    old = None if warm_start is None else _earlier(warm_start, model, guide, chosen)
    kept = 0 if old is None else old.refits if isinstance(old.posterior, Refits) else min(old.refits, DRAWS)
    refits = kept if uncertainty is None else draws_wanted(uncertainty)

    notes, is_default_model = list[str](), model is None
    train = without_rows_of(valid, train, notes, decides="epochs" not in training)
    if old is None and not isinstance(model, Model):
        chosen = implied_by(train, chosen, notes) | chosen
    basis = (preset or "") if old else choose_preset(preset, model, chosen, notes)
    if old is not None:
        model = widened(old, train, chosen, preset)
        train = train.align(model.items)[0]
        notes.append(
            f"Started from an earlier fit, with {counted(len(model.items) - len(old.model.items), 'new item')}."
        )
    elif not isinstance(model, Model):
        values = np.concatenate([part.matrix.data for part in (train, valid) if part is not None])
        model, decided = build_model(basis, chosen, train, values, Settings(**training).seed, model)
        notes += decided
    defaults = Settings(**training_settings(basis, model)) if old is None else replace(old.settings, epochs=None)
    settings = replace(defaults, **training)
    if isinstance(loss, MarginalLoss):
        settings = replace(settings, objective="marginal")
    if settings.zero_weight != 1:
        check_presence(model, "`zero_weight=`")
    inspect_sites(model).refuse_stray_parameters()
    reading, titles = dict(train.reading), names or (old.names if old else {}) | getattr(train, "names", {})
    record = Record(model.to(team.device), finished=False, notes=notes, reading=reading)
    named = old.chosen.get("preset") if old else basis if preset or is_default_model else None
    record.chosen = {"preset": named} if named else {}
    if loss is not None:
        record.chosen["objective"] = getattr(loss, "__name__", type(loss).__name__)
    remembered = 0.0 if old is None else refresh.share_to_remember(old, train)
    if old is not None and remembered:
        refresh.check_posterior(old, refits)
        record.origin = old, remembered
        notes.append(f"These rows add to about {remembered * old.rows:,.0f} earlier ones, which are not needed again.")
        record.earlier = old.support and counts_apart_from(train, old.support, old.sketch)
        train = inputs.with_earlier(old, train, earlier)
        if valid is None and settings.epochs is None and old.finished:
            settings = replace(settings, epochs=refresh.epochs(old, train))
    elif earlier:
        train = inputs.with_earlier(record, train, earlier)
    parts, record.settings = inputs.for_training(model, train, valid, settings, notes)
    train, valid, settings = parts.train, parts.valid, record.settings
    with repeatable(settings.seed):
        if not model.started:
            model.initialize(train, settings.zero_weight)
        elif (
            model.questions
            and model.intercept.requires_grad
            and not (model.answers_open_rows and model.questions.learned)
        ):
            model.renew_questions(train)
        model.zero_weight = settings.zero_weight if model.intercept.requires_grad else model.zero_weight
        if old is not None:
            if remembered:
                keep_open_rows(old, model)
            carry_over(old.point_model(), model)
            model.recount(new_rows(old.sketch, train) if remembered else train, add=bool(remembered))
            model.recognise(train)
        attach_guides(record, guide, latents, train, old)
    # A part that a run cannot hold is refused here, and not when the training is over.
    encode({"model": model, "guide": record.part}, {}, "")
    record.sketch = old.sketch if old else None
    closing.count(record, train)
    record.past = inputs.past_to_keep(train, valid, old)
    result = Fit.of(record)
    result.names = titles
    if old is not None and remembered:
        model.earlier_rows = refresh.EarlierRows(record, train, old, remembered)
    trainer = Trainer(record, train, valid, team, loss, optim, capture)
    checkpoints, resumed = None, None
    if folder is not None:
        extras = {
            "the optimiser": getattr(optim.pt_optim_constructor, "__name__", "custom") if optim else None,
            "the loss": loss and type(loss).__name__,
            "the autoguide": next(
                (type(each).__name__ for each in autoguides_of(record.guide or record.latents)), None
            ),
        }
        checkpoints = Checkpoints(folder, trainer, train, valid, extras)
        resumed = checkpoints.open(resume, overwrite)
    if progress and team.leads:
        for note in filter(None, [*notes, resumed]):
            tell(note)
    with freed_memory_kept():
        _train(result, trainer, parts, checkpoints, list(callbacks), progress and team.leads, refits, resume)
    return result


def _check_arguments(model: Any, has_options: bool, has_warm_start: bool) -> None:
    if not isinstance(model, Model | type | str | None):
        raise InputError(
            f"The model must be a cs.Causes or a cs.CSEFE, not a {type(model).__name__}. "
            "Pass validation rows as `valid=`."
        )
    if isinstance(model, Model) and (has_options or has_warm_start):
        raise InputError("Pass a model, or else a preset, model options or a warm start to build one, but not both.")


def _earlier(warm_start: Fit | str | os.PathLike[str], model: Any, guide: Any, chosen: dict[str, Any]) -> Record:
    if isinstance(warm_start, Fit):
        return warm_start.record
    parts = {name: chosen.get(name) for name in ("prior", "likelihood", "pooling", "scorer", "terms", "callers")}
    return load(warm_start, model=model, guide=part_of(guide) or guide, **parts).record


def _train(
    result: Fit,
    trainer: Trainer,
    rows: closing.Parts,
    checkpoints: Checkpoints | None,
    callbacks: list[Callback],
    progress: bool,
    refits: int,
    resumed: bool,
) -> None:
    """The epochs and the closing stages. Whatever stops them, the work that is done stays within reach."""
    record, train, epochs_over = result.record, rows.train, False
    save_result = checkpoints.save_result if checkpoints else lambda: None
    try:
        _run_epochs(result, trainer, checkpoints, callbacks, progress)
        trainer.keep_best()
        epochs_over = True
        closing.finish(record, rows, trainer)
        if refits and checkpoints and resumed:
            checkpoints.take_refits()
        closing.add_refits(record, rows, refits, trainer, save_result, progress)
        record.origin = None
        save_result()
    except (Exception, KeyboardInterrupt) as error:
        record.finished, interrupted = False, isinstance(error, KeyboardInterrupt)
        if not epochs_over:
            trainer.keep_best()
        if not (interrupted or (epochs_over and isinstance(error, MemoryError | torch.OutOfMemoryError))):
            vars(error)["fit"] = result
            error.add_note("The best fit so far is this error's attribute fit. In a notebook: sys.last_value.fit.")
            if checkpoints and isinstance(error, TrainingError):
                error.args = (f"{error} {checkpoints.last_good()}",)
            raise
        way_on = "Pass it as `warm_start=` to train on, or call fit.finish(train) to end it here."
        if epochs_over:
            way_on = (
                f"Run the stages that it lacks with fit.finish(train, valid{f', uncertainty={refits}' * bool(refits)})."
            )
        else:
            closing.conclude(record, train)
        if checkpoints:
            checkpoints.save_interrupted()
            way_on = f"It is saved in {checkpoints.folder}. Repeat the command with `resume=True` to go on."
        cause, epochs = "Interrupted" if interrupted else "Out of memory", counted(len(record.epochs), "epoch")
        warnings.warn(f"{cause} after {epochs}. The best model so far is kept. {way_on}", stacklevel=4)
    finally:
        record.model.earlier_rows = None


def _run_epochs(
    result: Fit, trainer: Trainer, checkpoints: Checkpoints | None, callbacks: list[Callback], progress: bool
) -> None:
    watched = progress and is_watched()
    with tqdm(total=trainer.steps, disable=not watched, leave=False, unit="step", mininterval=0.25) as bar:
        while not trainer.finished:
            bar.set_description(f"epoch {len(trainer.history) + 1}", refresh=False)
            bar.reset()
            told = len(result.notes)
            trainer.run_epoch(bar.update)
            for note in result.notes[told:] if progress else []:
                tell(note)
            bar.set_postfix(result.history.iloc[-1][["objective", "validation"]].dropna().to_dict(), refresh=False)
            if checkpoints:
                checkpoints.save_epoch()
            stops = [callback(result) for callback in callbacks]
            if trainer.team.total(sum(stop is True or stop is np.True_ for stop in stops))[0]:
                break
