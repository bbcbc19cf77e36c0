"""A fitted model, and what can be asked of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyro
import torch

from csefe_pyro.analysis.answers.simulation import SWEEPS
from csefe_pyro.analysis.checks.posterior import DRAWS
from csefe_pyro.api import (
    choices,
    feature_effects,
    finishing,
    held_items,
    inputs,
    measures,
    predictions,
    questions,
    relations,
    scoring,
    simulation,
)
from csefe_pyro.api.cells import effects
from csefe_pyro.api.delivery import Out
from csefe_pyro.api.inputs import Earlier
from csefe_pyro.api.kinds import check_presence, of_presence
from csefe_pyro.api.questions import Items, Ranking
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.sketch import sketch
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide
from csefe_pyro.guide.foreign import PyroGuide
from csefe_pyro.inference.devices import choose_device
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.model.base import Model
from csefe_pyro.model.substitution import replaced
from csefe_pyro.notes import warn
from csefe_pyro.reading.queries import Baskets, Label
from csefe_pyro.reading.titles import checked_names
from csefe_pyro.storage import export, records, runs
from csefe_pyro.storage.files import as_path, check_free, write_whole
from csefe_pyro.storage.locks import locked
from csefe_pyro.storage.sharing import public

if TYPE_CHECKING:
    from csefe_pyro.reporting.diagnosis import Diagnosis


def _held(name: str, about: str) -> Any:
    """An attribute of ``Fit`` that its record holds."""
    return property(
        lambda fit: getattr(fit.record, name), lambda fit, value: setattr(fit.record, name, value), doc=about
    )


class Fit:
    """What ``fit`` and ``load`` return. Build one yourself around a model that your own SVI loop trained.

    Every answer is a pandas object labelled by item. It is the same each time it is asked for, and in any thread.

    Every ranking takes ``among`` and ``exclude``, lists of items that apply before the ``top`` is cut; ``top=None``
    gives all. With ``out``, a .csv or .parquet file, an answer of any size is written in pieces, and the frame that
    comes back is one line that counts it. A run with ``uncertainty=True`` or latent vectors adds ``low`` and
    ``high``, an interval that holds ``level`` of its draws, and can rank with ``order="low"``.

    An item in under five training rows is left out of a top by lift, similarity or association, unless its features
    place it, ``among`` names it, or the data is very small. A ``support`` is blank where the run kept no count.

    In a question about many rows or items, ``among`` and ``exclude`` may be dicts with a list for each, and so may
    ``history``, ``given``, ``target`` and ``value`` with a value for each. They are matched by key.

    Where rows have owners, their history is their own earlier rows, the rows of ``earlier``, and the rows that the
    fit was trained on. A loaded run lacks those, so it needs ``earlier``. With ``earlier=[]`` no rows are added.

    ``cells``, such as ``{"tea": {"price": 2.5}}``, sets the facts of some items in every row of a question. The other
    items keep what their rows have, or else their usual values.

    :param guide: a ``Guide``, or any Pyro guide. Global latents are drawn from it.
    :param zero_weight: the weight that zeros had in training, if the model did not learn that from its batches.

    >>> data = cs.Dataset.from_baskets([["tea", "milk"], ["tea", "milk", "sugar"], ["bread", "jam"]] * 20)
    >>> fit = cs.fit(data, epochs=10, progress=False)
    >>> fit.complete(["bread"], top=1).index[0]
    'jam'
    """

    model: Model = _held("model", "The trained model.")
    guide: Any = _held("guide", "The Pyro guide, or None if the objective used none.")
    notes: list[str] = _held("notes", "Sentences on what was decided for you, and what was left out.")
    reading: dict[str, Any] = _held("reading", "The options of ``read`` that the training file was read with.")
    finished: bool = _held("finished", "False if training was interrupted, or is still going on.")
    record: Record
    """For the library's own use."""

    def __init__(
        self, model: Model, guide: Guide | PyroGuide | None = None, *, zero_weight: float | None = None
    ) -> None:
        dealt = model.rows_dealt
        if zero_weight not in (None, model.zero_weight):
            model = replaced(model, {"zero_weight": zero_weight})
        bound = guide.bind(model) if isinstance(guide, Guide) else guide
        store: Any = pyro.get_param_store().get_state()
        self.record = Record(
            model, bound, Settings(**{**model.recipe.settings, "zero_weight": model.zero_weight}), store=store
        )
        if dealt is not None:
            self.record.sketch = sketch(dealt)
        self.record.sites  # noqa: B018  A model that cannot be answered is refused here.

    @classmethod
    def of(cls, record: Record) -> Fit:
        """For the library's own use: the fit around a record."""
        fit = object.__new__(cls)
        fit.record = record
        return fit

    @property
    def history(self) -> pd.DataFrame:
        """By epoch: the training objective and the validation log-likelihood for a unit of weight, and the time."""
        return self.record.history

    @property
    def names(self) -> dict[str, str]:
        """Titles by item, set from a dict or a file. Questions may use them, and answers gain a ``name`` column."""
        return self.record.names

    @names.setter
    def names(self, names: Mapping[Any, str] | str | os.PathLike[str]) -> None:
        self.record.names = checked_names(names, self.model.items)

    @property
    def options(self) -> dict[str, Any]:
        """The model's and the training's settings, by the names that ``fit`` takes."""
        return self.record.options

    def finish(self, train: Dataset, valid: Dataset | None = None, uncertainty: bool | int = False) -> Fit:
        """Runs the closing stages that this fit lacks, on the rows that it was trained with, and returns it.

        A fit that was cut short, or trained by a loop of your own, gains the counts behind ``support`` and lift, and
        open rows. ``uncertainty`` adds refits to any fit, and goes on from those that it has.
        """
        finishing.finish(self.record, train, valid, uncertainty)
        return self

    def summary(self) -> pd.Series:
        """The size of the problem, the main settings, and how training went."""
        return self.record.summary()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a saved run does, and so nobody's rows."""
        return {"record": public(self.record)}

    def __copy__(self) -> Fit:
        return self.of(self.record)

    def __deepcopy__(self, memo: dict[int, Any]) -> Fit:
        return self.of(deepcopy(self.record, memo))

    def __repr__(self) -> str:
        return f"<Fit\n{self.summary().to_string()}>"

    def _repr_html_(self) -> str:
        from csefe_pyro.reporting import markup

        return markup.of_record(self.record)

    def evaluate(
        self,
        data: Dataset,
        *,
        shown: Dataset | None = None,
        ranking: bool = False,
        zero_weight: float | None = None,
        draws: int = 1000,
        k: int | Iterable[int] | None = None,
        open: bool = False,
        next: bool = False,
        peers: bool = True,
        earlier: Earlier = None,
    ) -> pd.Series:
        """The pooled ``log_likelihood`` of held-out rows, with its ``standard_error`` over rows.

        Zeros weigh what they did in training, or else ``zero_weight``: 0.1 is the paper's measure. The selection is
        summed out with ``draws`` from the prior. Items that the model never saw are counted and warned of. They are
        left out of the log-likelihood, and are misses in every ranking.

        ``ranking`` hides each non-zero in turn, for ``mrr`` and for recall, NDCG, coverage and recall by popularity in
        the top ten and in each top ``k``. ``open`` shows 1, 3 or 8 items of each row and looks for the rest. With
        ``peers``, EASE and popularity or counting are scored on the same rows, on which EASE's penalty is chosen.

        ``next`` predicts each row with nothing shown, as ``predict`` does, for recall, NDCG, the log-likelihood of a
        cell, and the items' mean AUC and Tjur's R². Its peers are popularity, the owner's own frequencies, those with
        a decay, EASE plus those, and a regression for each item. For the last, a loaded run needs its training rows
        as ``earlier``.

        With ``shown``, the data holds items that were held out of those rows, as in the usual split of ratings. Each
        row's other items are ranked as ``complete`` ranks them, given its items in ``shown``. The figures are then
        ``recall`` over all held-out items, and the means over rows of ``row_recall`` and NDCG, with no log-likelihood.

        Where one item of many is chosen, the log-likelihood is a mean over ``positions``, and the rankings are always
        given. ``next`` scores the last item of each row, from those before it. Real values add the ``rmse``.
        """
        if shown is not None:
            check_presence(self.model, "`shown=`")
            if open or next or zero_weight is not None:
                raise InputError("`shown=` is a question of its own. Leave out `open=`, `next=` and `zero_weight=`.")
            complete = partial(self.complete, earlier=earlier)
            return held_items.evaluate(self.record, complete, data, shown, measures.checked_tops(k), peers)
        return scoring.evaluate(self.record, data, ranking, zero_weight, draws, k, open, next, peers, earlier)

    @of_presence
    def evaluate_items(self, data: Dataset, *, next: bool | None = None, earlier: Earlier = None) -> pd.DataFrame:
        """A line for each item: its ``auc``, its ``tjur`` R² and its mean ``log_likelihood`` in held-out ``rows``, of
        which ``support`` hold it.

        With ``next`` each row is predicted with nothing shown, and empty rows count. Without it, each item is
        predicted from the rest of its row. It is on by default for a run that has features, times or owners.
        """
        return scoring.evaluate_items(self.record, data, next, earlier)

    @of_presence
    def variation(self, data: Dataset, *, earlier: Earlier = None) -> pd.DataFrame:
        """A line for each item: the shares of its deviance in held-out rows that its ``features``, then its
        ``history``, and then the ``other_items`` explain, and the share that is ``unexplained``.

        The whole is the deviance of the item's plain frequency. A share is below zero if that step predicts worse.
        """
        return feature_effects.variation(self.record, inputs.held_out(self.record, data, earlier))

    def predict(
        self,
        rows: Any = None,
        top: int | None = None,
        *,
        earlier: Earlier = None,
        given: Mapping[Any, Any] | pd.DataFrame | None = None,
        cells: Mapping[Any, Mapping[str, Any]] | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "probability",
        level: float = 0.9,
        bound: str | None = None,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The probability of each item in rows that show none, as a frame of rows by items.

        ``rows`` is a frame or a file with a line for each row and the run's columns, such as its features, or a list of
        owners. Of a ``Dataset``, the items serve only as history for later rows. With ``earlier`` alone, it is the next
        row of each of its owners. A row with no time comes the usual gap after its owner's last, in the season of the
        latest row of all. ``given`` sets a column, such as the date, for every row.

        ``top`` gives each row's likeliest items, a line for each, with ``low`` and ``high`` if the run has a posterior.
        ``bound`` fills the whole table with one of those two.
        """
        if self.model.likelihood.is_real or self.model.window is not None:
            check_presence(self.model, "predict")
        ranking = Ranking(self.record, top, among, exclude, order, ("probability", "low"), level)
        data = predictions.asked_rows(self.record, rows, given, earlier, cells)
        return predictions.predict(self.record, data, ranking, bound, out, overwrite)

    @of_presence
    def simulate(
        self,
        n: Any,
        *,
        given: Mapping[Any, Any] | pd.DataFrame | None = None,
        cells: Mapping[Any, Mapping[str, Any]] | None = None,
        earlier: Earlier = None,
        sweeps: int = SWEEPS,
        seed: int = 0,
        out: Out = None,
        overwrite: bool = False,
    ) -> Dataset:
        """``n`` whole rows, with their amounts, drawn by Gibbs sampling over the model's conditionals.

        ``given`` and ``cells`` set their facts. In place of a number, ``n`` may be the rows that ``predict`` takes, and
        one is then drawn with the facts of each. Every row has a chain of its own, which draws each item ``sweeps``
        times. A warning says if that was too few. ``out`` also writes the rows, with a line for each non-zero.
        """
        return simulation.simulate(self.record, n, given, cells, earlier, sweeps, seed, out, overwrite)

    def complete(
        self,
        baskets: Baskets,
        top: int | None = 10,
        *,
        open: bool | None = None,
        absent: Items | Mapping[Any, Items] | None = None,
        given: Mapping[Any, Any] | pd.DataFrame | None = None,
        cells: Mapping[Any, Mapping[str, Any]] | None = None,
        history: Baskets | None = None,
        earlier: Earlier = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "probability",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """For each other item, the ``probability`` that a cart which holds these, and will get more, ends up with it.

        With ``open=False`` it is the probability that it is in a finished row whose other items are exactly these. That
        is the only question of the paper's model. ``absent`` names items that the cart is known to lack.
        ``order="lift"`` adds and ranks by ``lift``, the probability over the item's share of the training rows.

        A basket is a list of items, each with value 1, or a dict from item to value. A list of baskets, a ``Dataset``,
        a frame or a sparse matrix gives the answers an outer index level. Among many, unknown items and empty rows
        are left out, with a warning.

        ``given`` has the row's features by column, and ``history`` the items of its owner's last row, or a list of
        such rows with the latest last. Rows that have owners take more history from ``earlier``. With any of these,
        an empty basket asks what the next row will hold.

        For ordered rows it gives what comes next after a list of items, or after a text. For real values it gives each
        other item's ``mean`` and ``sd``.
        """
        ranking = Ranking(self.record, top, among, exclude, order, ("probability", "lift", "low"), level)
        return questions.complete(
            self.record, inputs.question(self.record, baskets, given, history, earlier, cells), ranking, open, absent
        ).deliver(out, overwrite)

    def explain(
        self,
        baskets: Baskets,
        target: Label | Mapping[Any, Label] | None = None,
        *,
        value: float | Mapping[Any, float] | None = None,
        guide: bool = False,
        open: bool = False,
        top: int | None = None,
        given: Mapping[Any, Any] | pd.DataFrame | None = None,
        cells: Mapping[Any, Mapping[str, Any]] | None = None,
        history: Baskets | None = None,
        earlier: Earlier = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "probability",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """For each other item of a basket, the posterior ``probability`` that ``target`` selected it.

        It conditions on the target being present, or on its exact ``value``. Beside it stand its Monte Carlo
        ``error``, the ``prior`` probability, the ``score``, the chance that the target came by itself
        (``background``), and the target's probability ``without`` that item. ``guide`` adds the guide's answer,
        which is always for a value: this one, else the basket's, else 1. With no ``target``, each item of the basket
        is explained in turn.

        In the default model the ``score`` is the log of the item's rate over the background's. An item that predicts
        many of the target is a poor explanation of a ``value`` of one.

        ``effect`` is the signed change that the item makes to the target's log odds, all told, in place of a typical
        item. It shows inhibitors and items that act together, and ``order="effect"`` ranks by its size.

        Each feature that the row has, and its history, is one more line: the probability that the rate which it adds
        called the target, given that the target is present. Its ``score`` is the log of the factor by which it changes
        the rate, and ``without`` is the target's probability with that feature missing.

        In an ordered row, the target is explained at each ``position`` that holds it, counted from 0. If none does, or
        with ``open``, it is taken to come next. Each line is a neighbour at an ``offset`` from it. In the default
        model, its ``score`` is then the log of how many times likelier it alone makes the target.
        """
        ranking = Ranking(self.record, top, among, exclude, order, ("probability", "effect", "low"), level)
        query = inputs.question(self.record, baskets, given, history, earlier, cells)
        ask = choices.explain if self.model.likelihood.chooses else questions.explain
        return ask(self.record, query, target, ranking, value, guide, open).deliver(out, overwrite)

    @of_presence
    def oddities(
        self,
        baskets: Baskets,
        top: int | None = 3,
        *,
        given: Mapping[Any, Any] | pd.DataFrame | None = None,
        cells: Mapping[Any, Mapping[str, Any]] | None = None,
        history: Baskets | None = None,
        earlier: Earlier = None,
        among: Items | None = None,
        exclude: Items | None = None,
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """What is odd in a row: its ``top`` least expected items, and then the likeliest ones that it lacks.

        Each line has the item's ``probability`` given the rest of the row, and whether it is ``present``.
        """
        ranking = Ranking(self.record, top, among, exclude, level=level)
        return questions.oddities(
            self.record, inputs.question(self.record, baskets, given, history, earlier, cells), ranking
        ).deliver(out, overwrite)

    @of_presence
    def together(
        self,
        items: Items | None = None,
        top: int | None = 10,
        *,
        min_support: int | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "probability",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """For each ``item``, by default of all, the ``probability`` that each ``other`` ends up in a row that holds it.

        ``lift`` is that over the other's share of the training rows. ``support`` is the number of training rows that
        hold both, and must reach ``min_support``. ``counted`` is the support over the rows that hold the item. Both
        count only the rows that looked for the other. ``counted`` is usually above the probability, which takes the
        item to be a random one of its row, and so more often of a short row.
        """
        ranking = Ranking(self.record, top, among, exclude, order, ("probability", "lift", "low"), level, of_held=True)
        return relations.together(self.record, items, ranking, min_support).deliver(out, overwrite)

    def effects(
        self,
        column: str,
        items: Items | None = None,
        top: int | None = None,
        *,
        given: Mapping[Any, Any] | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The ``effect`` of a change to each ``item``'s fact, such as its price, on itself and each linked ``other``.

        For a price it is the elasticity of presence: -2 means that at a price 1% higher, 2% fewer rows hold the other.
        For another number it is the change in the log probability for one unit. For a category it is that change from
        the item's commonest level to each other ``value``. It is for a row that shows nothing, with the features that
        are ``given``, and with every item at its usual values.

        Any pair that is not listed has no effect, unless one item of many is chosen: all are then linked, and the 100
        commonest are listed. An item whose fact never moved in training is left out.

        A feature of rows, such as the heat of a site, has a line for each item, the largest effects first. For a number
        it is the slope between its quartiles. A date is taken month by month, and compared with the latest.
        """
        if self.model.likelihood.is_real:
            check_presence(self.model, "effects")
        ranking = Ranking(self.record, top, among, exclude, level=level)
        return effects(self.record, column, items, ranking, given).deliver(out, overwrite)

    @of_presence
    def substitutes(
        self,
        items: Items | None = None,
        top: int | None = 10,
        *,
        among: Items | None = None,
        exclude: Items | None = None,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The ``other`` items that might take an item's place, for any item in ten or more training rows.

        ``score`` rises with the ``similarity`` of their company, the ``cosine`` of their vectors and, where rows have
        owners, the ``owners`` who had both beyond the ``expected_owners``. It falls as the ``support`` passes the rows
        ``expected`` from their company. Where it falls short of those beyond doubt, the line is ``clear``.
        ``association`` is the pair's ``score`` in ``pairs``.
        """
        ranking = Ranking(self.record, top, among, exclude)
        return relations.substitutes(self.record, items, ranking).deliver(out, overwrite)

    def similar(
        self,
        items: Items | None = None,
        top: int | None = 10,
        *,
        by: str | None = None,
        min_support: int | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "similarity",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The nearest items by the cosine ``similarity`` of their ``vectors``.

        A list of items, or None for all, adds a level. ``support`` is the number of training rows that hold the
        neighbour, and must reach ``min_support``.
        """
        ranking = Ranking(
            self.record, top, among, exclude, order, ("similarity", "low"), level, min_support, of_held=True
        )
        return relations.similar(self.record, items, ranking, by).deliver(out, overwrite)

    @of_presence
    def callers(
        self,
        items: Items | None = None,
        top: int | None = 10,
        *,
        min_support: int | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "score",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The items that most strongly call an item up, by their association with it, as ``score``.

        That is the log odds ratio of the item between typical rows with the caller put in, and the same rows with it
        taken out. A ``top`` holds only items that raise it, and that more than one row shows it with. With
        ``top=None`` the others follow, and its inhibitors come last.

        A list of items, or None for all, adds a level. ``support`` is the number of training rows that hold both,
        and must reach ``min_support``.
        """
        ranking = Ranking(self.record, top, among, exclude, order, ("score", "low"), level, of_held=True)
        return relations.callers(self.record, items, ranking, min_support).deliver(out, overwrite)

    @of_presence
    def pairs(
        self,
        top: int | None = 10,
        *,
        repel: bool = False,
        min_support: int | None = None,
        among: Items | None = None,
        exclude: Items | None = None,
        order: str = "score",
        level: float = 0.9,
        out: Out = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """The pairs that most attract, or most repel, by the mean of each one's ``score`` as a caller of the other.

        ``support`` is the number of training rows that hold both, and must reach ``min_support``. A pair can only
        repel if chance would have put it in at least five training rows, and it is in fewer than chance would give.
        """
        ranking = Ranking(self.record, top, among, exclude, order, ("score", "low"), level, of_held=True)
        return relations.pairs(self.record, ranking, repel, min_support).deliver(out, overwrite)

    @of_presence
    def associations(
        self, items: Items | None = None, *, rows: Dataset | None = None, earlier: Earlier = None
    ) -> pd.DataFrame:
        """The ``score`` of ``pairs`` as a symmetric matrix, among some items or else the 300 commonest.

        It is above zero where two items attract, and below where they repel. ``cs.plots.links`` draws it.

        It is averaged over ``rows``, each with its facts. A run keeps no rows, so by default it makes typical ones
        from its counts of pairs.
        """
        return relations.associations(self.record, items, rows and inputs.held_out(self.record, rows, earlier))

    def vectors(self, by: str | None = None) -> pd.DataFrame:
        """A copy of the vectors, one line for each item: ``rho``, ``alpha``, or a trained causes model's ``profile``.

        The default is the profile where there is one, and otherwise ``rho``. For ordered rows it is the sum of the two.
        """
        return export.vectors(self.record, by)

    @of_presence
    def diagnose(
        self, data: Dataset, *, targets: int | None = None, draws: int = DRAWS, seed: int = 0, earlier: Earlier = None
    ) -> Diagnosis:
        """Checks the guide, the training and the predictions on held-out rows, and says what to try.

        The guide is checked with ``draws`` selections for each of a sample of ``targets``, half of them
        non-zeros: by default 2,000, or fewer where rows are long.
        """
        from csefe_pyro.reporting.diagnosis import diagnose

        return diagnose(self.record, inputs.held_out(self.record, data, earlier), targets, draws, seed)

    @of_presence
    def to_arviz(
        self,
        data: Dataset,
        *,
        targets: int | None = None,
        draws: int = DRAWS,
        seed: int = 0,
        zero_weight: float | None = None,
        whole_rows: bool = False,
        earlier: Earlier = None,
    ) -> Any:
        """Draws of selections and values for ArviZ: an ``InferenceData`` on 0.23, and a ``DataTree`` on 1.x.

        Selections and predictive values are for a sample of ``targets``, chosen blind to their values: by default
        2,000, or fewer where rows are long. The ``log_likelihood`` group is by row, with the selection summed out.
        For held-out rows it is that of the true probabilities, so ``az.compare`` is fair to any fits, or else as
        ``cs.compare`` has it at this ``zero_weight``. Where no such group would be right, a warning says so.
        Its draws are spread over a millionth of a nat, since ArviZ cannot take draws that are all equal.

        ``posterior`` and ``prior`` hold ``selection`` along ``pair``, which is a target and one item of its context,
        and ``selection_size`` along ``target``. The first also holds any global latents and refitted tables, whose
        coordinates mean nothing by themselves. ``sample_stats`` has ``log_p`` and ``log_q``, the predictive groups
        have ``value`` at its true odds, and ``constant_data`` has the labels and each ``row_weight``. In the paper's
        model the prior predictive is the stricter check, because the posterior's selections have seen the value.

        ``whole_rows`` adds the lengths, the prevalence and the pairs of simulated rows, beside those of real ones.
        """
        from csefe_pyro.analysis.checks.draws import to_arviz

        rows = inputs.held_out(self.record, data, earlier)
        return to_arviz(self.record, rows, targets, draws, seed, zero_weight, whole_rows)

    @of_presence
    def report(
        self,
        data: Dataset,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        targets: int | None = None,
        draws: int = DRAWS,
        seed: int = 0,
        earlier: Earlier = None,
        show_row: bool = False,
    ) -> Diagnosis:
        """Writes the findings and then the diagnosis as one self-contained HTML page, and returns the diagnosis.

        The findings are real pairs, substitutes, themes, what features do, and how well these rows are predicted.
        The page shows no one's row. ``show_row`` adds one as an example, with its label, items and features.
        """
        from csefe_pyro.api import findings
        from csefe_pyro.reporting import diagnosis, page

        check_free(path := as_path(path), overwrite)
        record, rows = public(self.record), inputs.held_out(self.record, data, earlier)
        found = diagnosis.diagnose(self.record, rows, targets, draws, seed)
        subject = findings.Subject(record, rows, data.lengths)
        write_whole(
            path, page.rendered(record, rows, findings.sections(subject), found, show_row, subject.row), overwrite
        )
        return found

    def export(
        self, path: str | os.PathLike[str], *, by: str | None = None, space: str = "_", overwrite: bool = False
    ) -> None:
        """Writes every parameter and setting (.npz), a table of the vectors (.csv), or word2vec text (.txt).

        word2vec text holds the vectors that ``by`` names, with ``space`` for each space in a label.
        """
        export.export(self.record, as_path(path), by, space, overwrite)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the fit to a folder, as JSON and safetensors, for ``load``."""
        with locked(folder := as_path(folder)):
            records.save(self.record, folder, overwrite)


def load(
    folder: str | os.PathLike[str],
    *,
    device: str | torch.device | None = "cpu",
    model: Any = None,
    prior: Any = None,
    likelihood: Any = None,
    guide: Any = None,
    vector_prior: Any = None,
    pooling: Any = None,
    scorer: Any = None,
    terms: Any = None,
    callers: Any = None,
) -> Fit:
    """Opens a saved run, or the last checkpoint of an unfinished one. It executes no code from the folder.

    If the run has a part of your own, name it again, as a class or as ``"FILE.py:CLASS"``. A list of
    them may be given, and the run takes its own.
    """
    folder = runs.locate(Path(folder).expanduser())
    parts = {"model": model, "prior": prior, "likelihood": likelihood, "guide": guide, "vector_prior": vector_prior}
    parts |= {"pooling": pooling, "scorer": scorer, "term": terms, "caller": callers}
    record = records.load(folder, choose_device(device), parts)
    if not record.finished:
        warn(f"{folder} is unfinished, after {len(record.epochs)} epochs. Go on with `resume=True`.")
    return Fit.of(record)


def compare(
    fits: Mapping[str, Fit | Sequence[Fit]] | Sequence[Fit | Sequence[Fit]],
    data: Dataset,
    *,
    ranking: bool = False,
    zero_weight: float | None = None,
    draws: int = 1000,
    earlier: Earlier = None,
) -> pd.DataFrame:
    """Scores fits on the same rows: each ``measure``'s value for each ``run``, and its difference from the first's.

    Differences are paired over rows, so their standard error is far below that of either value. A run may be a list of
    fits, one for each seed. Its value is then their mean, and its errors count the spread between them too.

    Zeros weigh what they did in training if that is the same for all the fits. Otherwise they count in full, and the
    fits' true probabilities are scored. With ``zero_weight``, each fit's odds are converted to suit that weight.
    """
    named = fits.items() if isinstance(fits, Mapping) else enumerate(fits)
    runs = {name: [each.record for each in ([fit] if isinstance(fit, Fit) else fit)] for name, fit in named}
    return scoring.compare(runs, data, ranking, zero_weight, draws, earlier)
