"""Other ways to complete a basket. Each yields a ``Candidate`` for every setting in its grid."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

import csefe_pyro as cs
from csefe_pyro.analysis.scoring.ranking import Scorer


@dataclass(frozen=True)
class Candidate:
    """A trained peer. It has item ``vectors`` or an item-by-item ``similarity``, or neither."""

    options: dict[str, Any]
    scorer: Scorer
    cpu_seconds: float
    vectors: np.ndarray | None = None
    similarity: np.ndarray | None = None


def popularity(train: cs.Dataset) -> Iterator[Candidate]:
    """The same order for every basket: by the number of rows that hold an item."""
    start = time.process_time()
    counts = torch.from_numpy(_counts(train))
    yield Candidate({}, lambda items, _: counts.expand(len(items), -1), time.process_time() - start)


def ease(train: cs.Dataset) -> Iterator[Candidate]:
    """Ridge regression of each item's presence on the others', in closed form (Steck 2019)."""
    for ridge in (10, 30, 100, 200, 300, 500, 1000, 3000):
        start, present = time.process_time(), _presence(train)
        precision = np.linalg.inv((present.T @ present).toarray() + ridge * np.eye(len(train.items)))
        weights = np.eye(len(precision)) - precision / precision.diagonal()
        scorer = partial(_summed, torch.tensor(weights, dtype=torch.float32))
        yield Candidate({"ridge": ridge}, scorer, time.process_time() - start, similarity=weights + weights.T)


def als(train: cs.Dataset) -> Iterator[Candidate]:
    """Weighted matrix factorisation by ``implicit``. A new row's vector is solved for exactly."""
    from implicit.cpu.als import AlternatingLeastSquares

    for factors, ridge, confidence in itertools.product((4, 16, 50), (1, 10, 30, 100), (1, 3)):
        start = time.process_time()
        model = AlternatingLeastSquares(factors, ridge, confidence, num_threads=1, random_state=0)
        model.fit(_presence(train).astype(np.float32), show_progress=False)
        options = {"factors": factors, "ridge": ridge, "confidence": confidence}
        scorer = partial(_folded_in, torch.tensor(model.item_factors), ridge, confidence)
        yield Candidate(options, scorer, time.process_time() - start, vectors=model.item_factors)


def item2vec(train: cs.Dataset) -> Iterator[Candidate]:
    """Skip-gram by ``gensim`` on shuffled rows. A score is the mean inner product, plus some log popularity."""
    from gensim.models import Word2Vec

    rng, matrix = np.random.default_rng(0), train.matrix
    rows = [rng.permutation(row).tolist() for row in np.split(matrix.indices, matrix.indptr[1:-1])]
    log_counts = torch.from_numpy(np.log1p(_counts(train)))
    for window, sample in itertools.product((5, 20), (0, 1e-3)):
        start = time.process_time()
        model = Word2Vec(rows, vector_size=50, window=window, sample=sample, sg=1, min_count=1, epochs=10, workers=1)
        inputs, outputs = np.zeros((2, len(train.items), 50), np.float32)
        inputs[model.wv.index_to_key], outputs[model.wv.index_to_key] = model.wv.vectors, model.syn1neg
        seconds, products = time.process_time() - start, torch.from_numpy(inputs @ outputs.T)
        for weight in (0, 0.1, 0.25, 0.5, 1):
            options = {"window": window, "sample": sample, "popularity": weight}
            yield Candidate(options, partial(_summed, products + weight * log_counts), seconds, vectors=inputs)


PEERS: dict[str, Callable[[cs.Dataset], Iterator[Candidate]]] = {
    "Popularity": popularity,
    "item2vec": item2vec,
    "ALS": als,
    "EASE": ease,
}


def _presence(train: cs.Dataset) -> sparse.csr_matrix:
    matrix = train.matrix
    return sparse.csr_matrix(
        (np.ones(matrix.nnz), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )


def _counts(train: cs.Dataset) -> np.ndarray:
    return np.bincount(train.matrix.indices, minlength=len(train.items)).astype(np.float32)


def _summed(weights: Tensor, items: Tensor, _: Tensor) -> Tensor:
    return embedding_bag(items, weights, mode="sum")


def _folded_in(factors: Tensor, ridge: float, confidence: float, items: Tensor, _: Tensor) -> Tensor:
    held, system = factors[items], factors.T @ factors + ridge * torch.eye(factors.shape[1])
    if confidence == 1:
        return torch.linalg.solve(system, held.sum(1).T).T @ factors.T
    return torch.linalg.solve(system + (confidence - 1) * held.mT @ held, confidence * held.sum(1)) @ factors.T
