"""``python -m experiments.text FOLDER [STUDY...]`` scores word vectors beside gensim's, and asks what selection
adds."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from scipy import stats

import csefe_pyro as cs
from experiments import records

PATH = records.RESULTS / "text.json"
_PAIRS = {"WordSim": "wordsim353.tsv", "SimLex": "simlex999.txt"}
# Selection is studied on so many lines, at so many epochs.
_LINES, _EPOCHS = 24_000, 4


def scores(vectors: pd.DataFrame, folder: Path) -> dict[str, list[float]]:
    """Each benchmark's figure over the words that are known: on all its questions, and on the odd-numbered ones."""
    table = torch.nn.functional.normalize(torch.tensor((vectors - vectors.mean()).to_numpy()))

    def known(lines: list[list[str]], words: int) -> tuple[torch.Tensor, np.ndarray]:
        places = np.stack([vectors.index.get_indexer(column) for column in list(zip(*lines, strict=True))[:words]], 1)
        return torch.tensor(places[kept := (places >= 0).all(1)]), np.flatnonzero(kept)

    found = {}
    for name, file in _PAIRS.items():
        lines = [line.split("\t") for line in (folder / file).read_text().lower().splitlines() if line[0] != "#"]
        places, numbers = known(lines, 2)
        cosines, judged = table[places].prod(1).sum(1).numpy(), np.array([float(lines[at][2]) for at in numbers])
        found[name] = [float(stats.spearmanr(cosines[at], judged[at])[0]) for at in (numbers >= 0, numbers % 2 == 1)]
    lines = [
        line.split() for line in (folder / "questions-words.txt").read_text().lower().splitlines() if line[0] != ":"
    ]
    places, numbers = known(lines, 4)
    right = np.concatenate(
        [
            ((table[some[:, 1]] - table[some[:, 0]] + table[some[:, 2]]) @ table.T)
            .scatter_(1, some[:, :3], -9)
            .argmax(1)
            == some[:, 3]
            for some in places.split(1000)
        ]
    )
    return found | {"Analogies": [float(right.mean()), float(right[numbers % 2 == 1].mean())]}


def vectors(data: cs.Dataset, folder: Path) -> dict[str, Any]:
    """A default fit and gensim's skip-gram, each with 100 dimensions and a window of 5."""
    from gensim.models import Word2Vec

    sentences = [*map(list, np.split(data.items.to_numpy(object)[data.entries], data.lengths.cumsum()[:-1]))]

    def skip_gram() -> pd.DataFrame:
        found = Word2Vec(sentences, vector_size=100, window=5, sg=1, min_count=1, workers=1).wv
        return pd.DataFrame(found.vectors, found.index_to_key)

    methods: dict[str, Callable[[], pd.DataFrame]] = {
        "Default fit": lambda: cs.fit(data, device="cpu", progress=False).vectors(),
        "gensim's skip-gram": skip_gram,
    }
    results = {}
    for name, method in methods.items():
        start, found = time.process_time(), method()
        results[name] = {"seconds": time.process_time() - start, **scores(found, folder)}
    return results


def selection(data: cs.Dataset, folder: Path) -> dict[str, Any]:
    """The held-out log-likelihood of a word, and its paired difference from the first model's."""
    train, _, test = data.take(np.linspace(0, len(data) - 1, min(len(data), _LINES)).astype(int)).split(0, 0.02)
    train = train.prepare(min_item_rows=10)
    test = test.align(train.items)[0]
    shape: dict[str, Any] = {"dim": 100, "pooling": 0.5, "penalty": 4.0, "window": (5, 5)}
    models: dict[str, Any] = {
        name: cs.CSEFE(train.items, prior=cs.NoSelection(), **shape)
        for name in ("Gates, no selection", "No gates, no selection")
    }
    models["No gates, no selection"].order.gates.requires_grad_(False)
    models["Gates, and the paper's selection"] = cs.CSEFE(train.items, prior=cs.ConstrainedBernoulliPrior(), **shape)
    models["Gates, and callers"] = cs.Causes(train.items, prior=cs.Callers(32), **shape)
    fits = {name: cs.fit(train, model, epochs=_EPOCHS, progress=False) for name, model in models.items()}
    return cs.compare(fits, test, draws=64).loc["log_likelihood"].to_dict("index")


def tables(results: dict[str, Any]) -> dict[str, str]:
    """Markdown, by name."""
    names = [*_PAIRS, "Analogies"]
    lines = [
        [method, *("{:.3f} ({:.3f})".format(*found[name]) for name in names), f"{found['seconds']:.0f}"]
        for method, found in results["vectors"].items()
    ]
    gains = [
        [name, f"{line['value']:.3f}", "{difference:+.3f} ± {difference_error:.3f}".format(**line) * bool(at)]
        for at, (name, line) in enumerate(results["selection"].items())
    ]
    return {
        "word vectors": records.table(["Wikipedia", *names, "CPU seconds"], lines),
        "selection on text": records.table(["Model", "Log-likelihood of a word", "Difference"], gains),
    }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("studies", type=click.Choice(["vectors", "selection"]), nargs=-1)
def main(folder: Path, studies: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    data = cs.read(folder / "wikipedia.txt.xz", layout="text")
    for study in (each for each in (vectors, selection) if each.__name__ in studies or not studies):
        results = records.update(PATH, {"versions": records.versions("gensim"), study.__name__: study(data, folder)})
        click.echo(results[study.__name__])
    if {"vectors", "selection"} <= results.keys():
        records.publish(tables(results))


if __name__ == "__main__":
    main()
