"""Whole rows, by Gibbs sampling over the model's conditionals. docs/simulating.md says what law that is."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse, special

from csefe_pyro.analysis.answers import prediction
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.targets import generator
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import NOTHING, Layout
from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.support import Support
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.isolation import derive_seed

SWEEPS = 30
MOST_DRIFT = 0.15
"""Above this, the chains are said not to have settled."""
# A sweep deals the items into this many blocks, or into more where a block would pass so many items.
_BLOCKS, _BLOCK_ITEMS = 24, 500
# Chains run together in populations of this size. The mean length of fewer would be held too tightly.
_FEWEST_CHAINS, _MOST_CHAINS = 200, 3000
# Within those bounds a population has so many cells, or fewer for a model that works pair by pair.
_CELLS, _PAIRWISE_CELLS = 20_000_000, 100_000
# The tilt on an item's log odds for each unit that a population lacks of its log total, and of the item's log count.
# Both counts gain some slack, so that a rare item is left to chance.
_FOR_ALL, _FOR_EACH, _SLACK, _MOST_TILT = 2.0, 0.7, 10, 1.0
_SELECTIONS = 16
# How many values are drawn for a target, round by round, in search of one above zero.
_TRIES = (1, 16, 256, 2048)


@dataclass(frozen=True)
class Simulation:
    """The last state of each chain, and how the chains came there."""

    matrix: sparse.csr_array
    """(rows, items)."""
    lengths: np.ndarray
    """(sweeps, chains): after each sweep. There may be more chains than rows."""
    cohesion: np.ndarray
    """(sweeps, chains): the mean log probability of a row's items, each given the rest."""
    tilt: float
    """What was added to the log odds, on average over the items and the later sweeps."""

    @property
    def drift(self) -> float:
        """How far the chains still moved in their second half: the larger change in the mean of their log length or
        of their cohesion, less two standard errors, in standard deviations over rows. Settled chains give about 0."""
        changes = []
        for trace in (np.log(self.lengths), self.cohesion):
            change = trace[-1] - trace[(len(trace) - 1) // 2]
            changes.append((abs(change.mean()) - 2 * change.std() / len(change) ** 0.5) / max(trace[-1].std(), 1e-6))
        return float(max(0.0, *changes))


def simulate(
    ensemble: Ensemble,
    rows: Rows,
    asked: np.ndarray,
    support: Support,
    sweeps: int,
    seed: int,
    with_values: bool = True,
) -> Simulation:
    """A row with the facts of each that is ``asked`` of some empty ``rows``."""
    most = np.clip((_PAIRWISE_CELLS if ensemble.model.pairwise else _CELLS) // rows.items, _FEWEST_CHAINS, _MOST_CHAINS)
    chains = np.resize(asked, max(len(asked), _FEWEST_CHAINS))
    together = sparse.csr_array(support.matrix() / support.items.clip(1)[:, None])
    parts = []
    for number, group in enumerate(np.array_split(chains, max(1, round(len(chains) / most)))):
        with ensemble.answering(derive_seed(seed, number)):
            population = _Population(ensemble, rows, group, generator(derive_seed(seed, number)))
            population.start(support.items / support.looked.clip(1), together)
            parts.append(population.run(sweeps, with_values))
    return Simulation(
        sparse.csr_array(sparse.vstack([part.matrix for part in parts], format="csr")[: len(asked)]),
        np.concatenate([part.lengths for part in parts], 1),
        np.concatenate([part.cohesion for part in parts], 1),
        float(np.mean([part.tilt for part in parts])),
    )


class _Population:
    """One chain for each of some rows. Their items lie end to end in rising order, each beside its ``line``."""

    def __init__(self, ensemble: Ensemble, rows: Rows, asked: np.ndarray, rng: np.random.Generator) -> None:
        self.ensemble, self.rows, self.asked, self.rng, self._empty = ensemble, rows, asked, rng, rows.lines(asked)
        self.line, self.item, self.value = NOTHING, NOTHING, np.empty(0)
        self.expected = np.zeros(rows.items)
        """The number of the rows that should hold each item."""

    def start(self, shares: np.ndarray, together: sparse.csr_array) -> None:
        """Gives each row one item, and each other as often as the training rows had the two ``together``.

        Rows are expected to hold what their facts predict, where the model has learned that, and otherwise each item
        in its ``shares`` of the training rows.
        """
        model, facts, chains, items = self.ensemble.model, self.rows.facts, len(self.asked), self.rows.items
        informed = facts is not None and facts.facts.of_rows and any(term.roles for term in model.terms)
        company = together.sum(1).clip(1)
        for some in np.array_split(np.arange(chains), min(chains, -(-chains * items // 2_000_000))):
            chances = np.tile(shares, (len(some), 1))
            if informed and model.answers_open_rows:
                chances = prediction.chances(self.ensemble, self.rows, self.asked[some], Cut())
            chances = (chances + 1e-12) * self._allowed(self.asked[some], np.arange(items))
            self.expected += chances.sum(0)
            # The first is drawn about as often as it would come first in a shuffled row.
            ends = (chances / company).cumsum(1)
            first = (ends < self.rng.random((len(some), 1)) * ends[:, -1:]).sum(1)
            with np.errstate(divide="ignore"):
                luck = (
                    self.rng.random(chances.shape) * (shares + 1e-12) / ((together[first].toarray() + 1e-12) * chances)
                )
            luck[np.arange(len(some)), first.clip(max=items - 1)] = 0
            # A row that would be too short takes the items that came nearest.
            fewest = min(model.min_row_items, items) - 1
            line, item = np.nonzero((luck <= np.partition(luck, fewest)[:, [fewest]].clip(1)) & (chances > 0))
            self._replace(NOTHING, some[line], item, np.ones(len(line)))

    def run(self, sweeps: int, with_values: bool) -> Simulation:
        """Each sweep draws every item of every row once."""
        model, items, chains = self.ensemble.model, self.rows.items, len(self.asked)
        # Values that play no part in presence need not be drawn until the rows have settled.
        first_with_values = sweeps * 4 // 5 if model.context_values == "presence" and not model.has_own_parts else 0
        if not model.likelihood.varies or (first_with_values and not with_values):
            first_with_values = sweeps
        lengths, cohesion, tilts = np.zeros((sweeps, chains)), np.zeros((sweeps, chains)), []
        for sweep in range(sweeps):
            if sweep == first_with_values:
                # From values of 1 the chains would be slow to reach the usual ones, which an empty context gives.
                self.value = self._values(self._empty.with_targets(self.line, self.item))
            visits = np.zeros((2, chains))
            for block in np.array_split(self.rng.permutation(items), max(min(items, _BLOCKS), items // _BLOCK_ITEMS)):
                block.sort()
                tilts.append(self._tilts()[block])
                visits += self._draw(block, tilts[-1], sweep >= first_with_values)
            lengths[sweep], cohesion[sweep] = self._lengths, visits[0] / visits[1].clip(1)
        matrix = sparse.csr_array((self.value, self.item, np.append(0, self._lengths.cumsum())), (chains, items))
        return Simulation(matrix, lengths, cohesion, float(np.concatenate(tilts[len(tilts) // 2 :]).mean()))

    def _tilts(self) -> np.ndarray:
        """(items,): what is added to the log odds, for how far the rows are from holding what is expected."""
        counts = np.bincount(self.item, minlength=self.rows.items)
        of_all, of_each = (
            np.log(self.expected.sum() / counts.sum()),
            np.log((self.expected + _SLACK) / (counts + _SLACK)),
        )
        return (_FOR_ALL * of_all + _FOR_EACH * of_each).clip(-_MOST_TILT, _MOST_TILT)

    def _draw(self, block: np.ndarray, tilts: np.ndarray, with_values: bool) -> np.ndarray:
        """Draws each of some rising items in every row, given the rest. Returns (2, chains): the summed log probability
        of those that were present, and their number."""
        lengths, chains = self._lengths, len(self.asked)
        place = np.full(self.rows.items, -1)
        place[block] = np.arange(len(block))
        inside = place[self.item] >= 0
        # An item that is alone has no context, and stays as it is.
        held = np.flatnonzero(inside & (lengths[self.line] > 1))
        line, column = self.line[held], place[self.item[held]]
        slot = held - (lengths.cumsum() - lengths)[line]
        lines = self._lines()
        batch = replace(lines, _layout=lines.layout.with_targets(line, self.item[held], slot, block))
        logits = self.ensemble.presence_logit(batch, _SELECTIONS)
        tilted = logits + lines.layout.tensor(np.append(np.tile(tilts, chains), tilts[column]))
        drawn = (torch.rand_like(logits) < tilted.sigmoid()).cpu().numpy()
        added, stays = drawn[: chains * len(block)].reshape(chains, -1), drawn[chains * len(block) :]
        added &= self._allowed(self.asked, block)
        added[self.line[inside], place[self.item[inside]]] = False
        # No row falls below the length of the shortest training rows.
        stays |= (lengths - np.bincount(line[~stays], minlength=chains) < self.ensemble.model.min_row_items)[line]
        added[line[stays], column[stays]] = True
        own = special.log_expit(logits[chains * len(block) :].cpu().numpy())
        visits = np.stack([np.bincount(line, own, chains), np.bincount(line, minlength=chains)])

        slots = np.full(added.shape, -1)
        slots[line, column] = slot
        line, column = np.nonzero(added)
        values = np.ones(len(line))
        if with_values and len(line):
            values = self._values(lines.with_targets(line, block[column], left_out=slots[line, column]))
        self._replace(held, line, block[column], values)
        return visits

    def _values(self, batch: Batch) -> np.ndarray:
        """(targets,): values, given that each is present. One that is next to never present is left at 1."""
        values, layout = np.ones(len(batch)), batch.layout
        # Contexts of like length go together, since each is padded to the longest.
        kind = np.log(layout.lengths[layout.line].cpu().numpy().clip(8)).astype(int)
        for open in (np.flatnonzero(kind == each) for each in np.unique(kind)):
            for tries in _TRIES:
                pieces = np.array_split(open, min(len(open), len(open) * tries // 200_000 + 1))
                conditionals = (self.ensemble.conditional(batch.take(some)).of_every_target for some in pieces)
                drawn = torch.cat([each.simulate(tries) for each in conditionals], 1).cpu().numpy()
                first = drawn[(drawn > 0).argmax(0), np.arange(len(open))]
                values[open[first > 0]] = first[first > 0]
                if not len(open := open[first <= 0]):
                    break
        return values

    def _replace(self, gone: np.ndarray, *new: np.ndarray) -> None:
        olds = self.line, self.item, self.value
        line, item, value = (np.append(np.delete(old, gone), more) for old, more in zip(olds, new, strict=True))
        order = np.argsort(line * self.rows.items + item, kind="stable")
        self.line, self.item, self.value = line[order], item[order], value[order]

    def _lines(self) -> Batch:
        empty, lengths = self._empty.layout, self._lengths
        sizes, items, values = map(empty.tensor, (lengths, self.item, self.value))
        layout = Layout.of(empty.row, sizes, items, values, int(lengths.max()), empty.catalogue)
        return replace(self._empty, _layout=layout)

    def _allowed(self, asked: np.ndarray, items: np.ndarray) -> np.ndarray | bool:
        unobserved = self.rows.unobserved(asked[:, None], items)
        return True if unobserved is None else ~unobserved

    @property
    def _lengths(self) -> np.ndarray:
        return np.bincount(self.line, minlength=len(self.asked))
