"""Steps are recorded and replayed by the stand-in for a CUDA graph, and by the graph itself where there is a GPU."""

import copy
import itertools
import warnings

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer import SVI
from pyro.optim import Adam

import csefe_pyro as cs
from csefe_pyro.api.facts import catalogue, terms_for
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.inference.capture import shape_of
from csefe_pyro.storage.registry import shipped
from tests.simulate import random_rows

DATA = random_rows([1, 2, 3, 5, 8] * 4, items=20)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def described():
    """Rows with every kind of fact, and an item that goes on sale late."""
    rng = np.random.default_rng(0)
    held = rng.random((120, 8)) < 0.4
    held[:80, 7], held[80:, 7] = False, True
    row, item = held.nonzero()
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(3 * row, "D")
    facts = {"who": row % 7, "day": day, "shop": np.array(["n", "s"])[row % 2], "heat": row % 11, "hours": 1 + row % 3}
    lines = pd.DataFrame({"row": row, "item": item, "value": 1 + (row + item) % 3, **facts})
    shelf = pd.DataFrame(itertools.product("ns", range(8)), columns=["shop", "item"]).assign(price=rng.random(16) + 1)
    roles = {"owner": "who", "time": "day", "feature": ["shop", "heat"], "exposure": "hours"}
    items = pd.DataFrame({"item": range(9), "aisle": list("aaabbbccc")})
    return cs.Dataset.from_frame(
        lines, row="row", item="item", value="value", cell_table=shelf, item_table=items, **roles
    )


PAPERS = [cs.Poisson, cs.Binomial, cs.NegativeBinomial, cs.BetaBinomial, cs.Hurdle, cs.HurdleLogNormal]
STEPS = {
    **{each.name: (cs.CSEFE, {"likelihood": each()}, "binning", None) for each in PAPERS},
    **{each.name: (cs.Causes, {"likelihood": each()}, "binning", None) for each in (cs.Counts, cs.Ratings, cs.Amounts)},
    **{
        f"{each.name}, {guide}": (each, {}, guide, None)
        for each in (cs.CSEFE, cs.Causes)
        for guide in ("tilted", "prior", "exact")
    },
    "presence": (cs.Causes, {"likelihood": cs.Presence()}, "prior", None),
    "no selection": (cs.CSEFE, {"prior": cs.NoSelection(), "size_effect": True}, "prior", None),
    "affinity": (cs.CSEFE, {"prior": cs.AffinityPrior()}, "binning", None),
    "counted links": (cs.Causes, {"learned_callers": 5}, "binning", None),
    "learned baseline": (cs.CSEFE, {}, "binning", cs.ELBO(baseline="learned")),
    "learned baseline, causes": (cs.Causes, {}, "binning", cs.ELBO(baseline="learned")),
    "no baseline": (cs.CSEFE, {}, "binning", cs.ELBO(baseline="none")),
    **{f"{each.name}, importance": (each, {}, "binning", cs.ImportanceLoss()) for each in (cs.CSEFE, cs.Causes)},
    **{f"{each.name}, marginal": (each, {}, None, None) for each in (cs.CSEFE, cs.Causes)},
}


@pytest.mark.parametrize("name", STEPS)
def test_every_shipped_step_replays_truly(name):
    family, parts, guide, loss = copy.deepcopy(STEPS[name])
    data = DATA.prepare(presence=name == "presence")
    cs.testing.check_capture(family(data.items, 3, **parts), guide, data, loss)


@pytest.mark.parametrize("family", [cs.Causes, cs.CSEFE])
def test_every_shipped_term_replays_truly(family):
    data = described()
    items = catalogue(data)
    terms = terms_for(data, items, [])
    assert {term.name for term in terms} == set(shipped("term"))
    cs.testing.check_capture(family(items, 3, terms=terms), "binning", data)


class Reads(cs.Term):
    def forward(self, batch):
        return batch.context_size / batch.context_size.max().item()


class Copies(cs.Term):
    def forward(self, batch):
        return batch.context_size * batch.context_size.new_tensor(0.1)


class Draws(cs.Term):
    def forward(self, batch):
        return batch.context_size * np.random.default_rng().random()


class Counts(cs.Term):
    calls = 0

    def forward(self, batch):
        self.calls += 1
        return batch.context_size * 0


FAULTS = {
    Reads: r"line \d+ of .*test_capture.py reads from the device",
    Copies: r"line \d+ of .*test_capture.py makes a tensor from",
    Draws: "a replay differed from a plain step",
    Counts: r"Counts\.calls changes from step to step",
}


@pytest.mark.parametrize("term", FAULTS)
def test_the_check_names_what_cannot_be_captured(term):
    with pytest.raises(AssertionError, match=FAULTS[term]):
        cs.testing.check_capture(cs.CSEFE(DATA.items, 3, terms=[term()]), "prior", DATA)


def trained(model, capture, device, epochs=6, each_epoch=lambda model: None):
    """A loop of one's own: its losses, the weights that it ends with, and the loss."""
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    model, loss, losses = copy.deepcopy(model).to(device), cs.ELBO(capture=capture), []
    svi = SVI(model, cs.TiltedGuide().bind(model), Adam({"lr": 0.02}), loss)
    for epoch in range(epochs):
        each_epoch(model)
        with plain_torch():
            losses += [svi.step(batch) for batch in model.batches(DATA, seed=epoch, batch_pairs=200)]
    return losses, model.rho.detach().cpu(), loss


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", [cs.Causes, cs.CSEFE])
def test_capture_changes_nothing_in_a_loop_of_ones_own(family, device):
    (*plain, _), (*captured, loss) = (trained(family(DATA.items, 3), capture, device) for capture in (False, True))
    torch.testing.assert_close(captured, plain, rtol=1e-3, atol=1e-3)
    assert loss.capture.replays > len(plain[0]) / 2


class Heated(cs.Term):
    def __init__(self):
        super().__init__()
        self.heat = 0.0

    def forward(self, batch):
        return batch.context_size * self.heat


@pytest.mark.parametrize("device", DEVICES)
def test_a_number_that_changes_between_epochs_is_followed(device):
    def warm(model):
        model.terms[0].heat += 0.1 * (next(turns) % 4 == 3)

    found = []
    for capture in (False, True):
        turns = itertools.count()
        found.append(trained(cs.CSEFE(DATA.items, 3, terms=[Heated()]), capture, device, 8, warm))
    torch.testing.assert_close(found[1][:2], found[0][:2], rtol=1e-3, atol=1e-3)
    assert found[1][2].capture.replays


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("term", [Reads, Copies])
def test_a_part_that_cannot_be_captured_still_trains(term, device):
    model = cs.CSEFE(DATA.items, 3, terms=[term()])
    with pytest.warns(UserWarning, match=f"runs without capture.*{FAULTS[term]}"):
        *captured, loss = trained(model, True, device)
    torch.testing.assert_close(captured, [*trained(model, False, device)[:2]], rtol=1e-3, atol=1e-3)
    assert not loss.capture.replays


@pytest.mark.parametrize("device", DEVICES)
def test_a_whole_fit_has_few_shapes_and_replays_them(device, monkeypatch):
    shapes, step = [], SVI.step
    monkeypatch.setattr(SVI, "step", lambda svi, batch: (shapes.append(shape_of(batch, [])), step(svi, batch))[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*without capture")
        cs.fit(
            described(),
            dim=3,
            callbacks=[lambda fit: len(fit.history) == 2],
            capture=device == "cuda",
            device=device,
            progress=False,
        )
    assert len(shapes) > 30 and len(set(shapes)) <= 12
