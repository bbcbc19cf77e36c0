import json

import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import csefe_pyro as cs
from experiments.paper.peers import Candidate
from experiments.peers.__main__ import main, recall, study
from experiments.peers.methods import METHODS
from experiments.peers.networks import Attention, Autoencoder
from experiments.peers.training import puzzles
from tests.simulate import random_rows, themed_baskets


def test_a_puzzle_splits_each_row_into_shown_and_hidden_items():
    data = random_rows([1, 2, 2, 3, 10, 30], items=40)
    found = []
    for items, shown, hidden in puzzles(data, 0.3):
        assert not (shown & hidden).any()
        found += [(row[a | b].tolist(), int(b.sum())) for row, a, b in zip(items, shown, hidden, strict=True)]
    rows = [row.nonzero()[0].tolist() for row in data.matrix.toarray()[1:]]
    assert sorted(found) == sorted(zip(rows, [1, 1, 1, 3, 9], strict=True))


@pytest.mark.parametrize("kind", [Autoencoder, Attention])
def test_a_network_sees_the_shown_items_alone_in_any_order(kind):
    network = kind(9, 8, 0.5).eval()
    padded = network(torch.tensor([[1, 7, 2, 5], [2, 1, 0, 0]]), torch.tensor([[1, 0, 1, 0], [1, 1, 0, 0]]).bool())
    plain = network(torch.tensor([[1, 2], [1, 3]]), torch.ones(2, 2, dtype=torch.bool))
    torch.testing.assert_close(padded, plain[[0, 0]])
    assert not torch.allclose(plain[0], plain[1])


def test_recall_is_pooled_over_nonzeros():
    figures = recall(pd.DataFrame({"hidden": [2, 6, 0], "hits": [2, 0, 0]}))
    assert figures == pytest.approx({"recall_at_10": 0.25, "standard_error": 0.375})


def test_the_validation_rows_choose_the_setting():
    items = list(range(30))
    valid, test = (cs.Dataset.from_baskets([row, row]).align(items)[0] for row in ([0, 1], [28, 29]))
    orders = {"rising": torch.arange(30.0), "falling": -torch.arange(30.0)}
    candidates = [
        Candidate({"order": name}, lambda shown, _, order=order: order.expand(len(shown), -1), 0.0)
        for name, order in orders.items()
    ]
    record, _ = study(candidates, valid, test)
    assert (record["chosen"], record["recall_at_10"]) == ({"order": "falling"}, 0)
    assert [one["validation_recall"] for one in record["tried"]] == [0, 1]


def test_the_command_stores_peers_that_found_the_themes(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.peers.training._NONZEROS_IN_A_BATCH", 500)
    parts = themed_baskets(500, size=5).split(0.1, 0.1)
    for name, part in zip(["train", "valid", "test"], parts, strict=True):
        part.to_frame().to_csv(tmp_path / f"themes-{name}.csv.gz", index=False)
    flags = ["--steps=100", f"--out={tmp_path / 'peers.json'}", f"--hits={tmp_path / 'hits'}"]
    result = CliRunner().invoke(main, [str(tmp_path), "themes", *flags], catch_exceptions=False)
    assert result.exit_code == 0
    stored = json.loads((tmp_path / "peers.json").read_text())["themes"]
    for method in METHODS:
        hits = pd.read_csv(tmp_path / "hits" / f"themes-{method}.csv")
        assert len(hits) == len(parts[2])
        # A blind guess finds a fifth.
        assert stored[method]["recall_at_10"] == hits["hits"].sum() / hits["hidden"].sum() > 0.6
