"""What goes with an item, what replaces it, and the counts that both rest on."""

import numpy as np
import pandas as pd
import pytest
from pyro.infer.autoguide import AutoDelta, AutoNormal

import csefe_pyro as cs
from csefe_pyro.data import support
from csefe_pyro.data.support import Support
from tests.analysis.fits import ROWS, trained
from tests.simulate import random_rows, scrambled, themed_baskets

PRESENT = pd.DataFrame(ROWS.matrix.toarray() > 0, columns=ROWS.items).astype(int)
BOTH = PRESENT.T @ PRESENT


def with_counts(data):
    fit = cs.Fit(scrambled(cs.Causes(data.items, 3)))
    fit.record.support = Support.of(data)
    return fit


def branded_rows(rows=3000, needs=16, second_brand=0.0, paired=True):
    """Item "5-b" is brand b for need 5. Needs 0 and 1 come as a pair, and so on, and the pair's brands often match."""
    rng, baskets = np.random.default_rng(0), []
    for _ in range(rows):
        basket = set()
        for need in rng.choice(needs, rng.integers(2, 6), replace=False):
            brand = rng.choice(3, p=[0.5, 0.3, 0.2])
            met = {need: brand} | ({need ^ 1: brand if rng.random() < 0.5 else rng.integers(3)} if paired else {})
            for each, chosen in met.items():
                if not any(item.startswith(f"{each}-") for item in basket) and (each == need or rng.random() < 0.7):
                    basket |= {f"{each}-{'abc'[(chosen + at) % 3]}" for at in range(1 + (rng.random() < second_brand))}
        baskets.append(sorted(basket))
    return cs.Dataset.from_baskets(baskets)


@pytest.mark.parametrize("options", [{}, {"second_brand": 0.05}, {"paired": False}, {"needs": 40}])
def test_the_first_substitute_is_a_rival_brand_and_no_clear_one_is_a_complement(options):
    data = branded_rows(**options)
    fit = with_counts(data)
    lines = fit.substitutes().reset_index()
    need, other = (lines[level].str.split("-").str[0].astype(int) for level in ("item", "other"))
    assert (need == other).groupby(lines["item"]).first().sum() >= 0.9 * len(data.items)
    assert not (other == need ^ 1)[lines.clear].any()
    assert (lines.support < lines.expected)[lines.clear].all()
    pd.testing.assert_frame_equal(fit.substitutes("3-a"), fit.substitutes().loc["3-a"], atol=1e-5)
    assert "3-b" not in fit.substitutes("3-a", exclude=["3-b"]).index


@pytest.mark.parametrize(
    "make",
    [
        lambda: themed_baskets(3000),
        lambda: themed_baskets(3000, themes=4, size=6),
        lambda: random_rows([4] * 4000, 25),
        lambda: random_rows([2, 20] * 900, 40),
    ],
)
def test_rows_with_no_rivals_have_candidates_but_no_clear_substitute(make):
    data = make()
    lines = with_counts(data).substitutes()
    assert not lines.clear.any() and len(lines.index.unique("item")) == len(data.items)


def test_owners_who_switch_show_substitutes_that_rows_cannot(tmp_path):
    """Each owner meets three of 150 needs, one to a visit, with either of its two brands and with two staples."""
    rng, lines = np.random.default_rng(0), []
    for owner in range(400):
        for visit, need in enumerate(rng.choice(rng.choice(150, 3), 10)):
            items = [f"{need}-{'ab'[rng.integers(2)]}", *(f"staple-{at}" for at in rng.choice(9, 2, replace=False))]
            lines += [(f"{owner}/{visit}", owner, f"2020-01-{visit + 10}", item) for item in items]
    frame = pd.DataFrame(lines, columns=["row", "who", "day", "item"])

    def found(**facts):
        data = cs.Dataset.from_frame(frame, row="row", item="item", **facts)
        fit = cs.Fit(cs.Causes(data.items))
        fit.record.support = Support.of(data)
        fit.save(tmp_path, overwrite=True)
        first = fit.substitutes(top=1).reset_index()
        return first.assign(right=first["item"].str[:-1] == first["other"].str[:-1])[first["item"].str[0] != "s"]

    first, had = found(owner="who", time="day"), frame.groupby("item")["who"].agg(set)
    assert first.right.mean() > 0.8 > 0.2 > found().right.mean()
    assert first.owners.tolist() == [len(had[a] & had[b]) for a, b in zip(first["item"], first.other, strict=True)]
    found(owner="who", time="day")
    saved = cs.load(tmp_path).substitutes(top=1).reset_index()
    both = np.array([len(had[a] & had[b]) for a, b in zip(saved["item"], saved.other, strict=True)])
    assert saved.owners.tolist() == (both * (both > 1)).tolist()


def test_an_item_of_few_rows_has_no_candidates():
    with pytest.warns(UserWarning, match="10 training rows"):
        assert with_counts(cs.Dataset.from_baskets([["a", "b"], ["a", "c"]] * 9)).substitutes("b").empty


def test_the_figures_of_a_substitute_follow_their_definitions():
    data = branded_rows(1000, needs=8)
    present = pd.DataFrame(data.matrix.toarray(), columns=data.items)
    both = (present.T @ present) * (1 - np.eye(len(data.items)))
    totals, line = both.sum(), with_counts(data).substitutes("0-a").loc["0-b"]
    chance = np.outer(totals, totals) / totals.sum()
    residuals = ((both - chance) / np.sqrt(chance)).drop(["0-a", "0-b"])
    first, second = residuals["0-a"], residuals["0-b"]
    assert line.expected == pytest.approx((both["0-a"] * both["0-b"] / totals).sum())
    assert line.similarity == pytest.approx(first @ second / np.linalg.norm(first) / np.linalg.norm(second))


def test_together_is_the_open_answer_for_one_item_with_its_counts():
    fit = trained("recommended")
    answer, shares = fit.together(top=4), BOTH / np.diag(BOTH)
    assert answer.index.names == ["item", "other"] and list(answer) == ["probability", "lift", "support", "counted"]
    assert answer.counted.tolist() == pytest.approx([shares.loc[other, item] for item, other in answer.index])
    assert np.allclose(answer.probability["2-3"], fit.complete(["2-3"], 4, open=True).probability, rtol=1e-4)
    assert answer.support.tolist() == [BOTH.loc[pair] for pair in answer.index]
    assert np.abs(answer.probability - [shares.loc[other, item] for item, other in answer.index]).mean() < 0.05
    assert np.allclose(
        answer.lift * PRESENT.mean()[answer.index.get_level_values(1)].to_numpy(), answer.probability, 0.01
    )


@pytest.mark.parametrize("question", ["together", "callers", "similar", "pairs"])
def test_a_minimum_support_applies_before_the_top_is_cut(question):
    ask, asked = getattr(trained("recommended"), question), () if question == "pairs" else ("1-1",)
    whole = ask(*asked, top=None)
    least = int(whole.support.iloc[:2].min()) + 1
    expected = whole[whole.support >= least].head(3)
    pd.testing.assert_frame_equal(ask(*asked, top=3, min_support=least), expected, rtol=1e-4)


def test_pairs_repel_only_if_the_rows_show_them_to_be_rarer_than_by_chance():
    rows = [list(row.index[row > 0]) for _, row in PRESENT.iterrows()] + [["rare", "0-0"]]
    fit = with_counts(cs.Dataset.from_baskets(rows))
    listed = fit.pairs(None, repel=True)
    chance = np.outer(np.diag(BOTH), np.diag(BOTH)) / len(ROWS)
    excess = (BOTH - chance).stack()
    assert "rare" not in {item for pair in listed.index for item in pair}
    assert (excess[listed.index] < 1).all() and len(listed) > 0.9 * (excess < 0).sum() / 2
    assert listed.score.is_monotonic_increasing
    with pytest.warns(UserWarning, match="no pair that comes together less often"):
        assert with_counts(cs.Dataset.from_baskets([["a", "b"], ["c", "d"]] * 3)).pairs(repel=True).empty


@pytest.mark.parametrize("most", [10_000, 100])
def test_counts_are_exact_or_missing_below_a_floor(monkeypatch, most):
    monkeypatch.setattr(support, "MOST_PAIRS", most)
    monkeypatch.setattr(support, "_PRODUCTS_AT_ONCE", 100)
    counts, both = Support.count(ROWS.matrix), BOTH.to_numpy()
    first, second = np.nonzero(1 - np.eye(len(both)))
    assert len(counts.codes) <= most and (counts.floor > 1) == (most == 100)
    assert np.array_equal(counts.matrix().toarray(), both * (both >= counts.floor))
    expected = np.where(both >= counts.floor, both, -1)[first, second]
    assert np.array_equal(counts.of_pairs(first, second).fillna(-1), expected)


def partly_looked(held, looked, items):
    row, item = np.nonzero(~looked)
    unobserved = pd.DataFrame({"row": row, "item": np.array(items)[item]})
    return cs.Dataset.from_sparse((held & looked).astype(float), items=items).describe(unobserved=unobserved)


def test_lift_and_counted_are_over_the_rows_that_looked_and_are_saved(tmp_path):
    held = PRESENT.to_numpy() > 0
    looked = np.ones_like(held)
    looked[:, 0] = np.arange(len(held)) % 5 == 0
    trained("recommended").save(tmp_path / "run")
    fit, first, second = cs.load(tmp_path / "run"), *ROWS.items[:2]
    fit.record.support = Support.of(partly_looked(held, looked, list(ROWS.items)))
    fit.save(tmp_path / "again")
    line, some = cs.load(tmp_path / "again").together(second, None).loc[first], held[::5]
    assert line.lift == pytest.approx(line.probability / ((some[:, 0].sum() + 0.5) / (len(some) + 1)))
    assert line.counted == pytest.approx(some[some[:, 1], 0].mean())


def test_companions_that_were_looked_for_in_alternate_rows_neither_replace_nor_repel_each_other():
    data = branded_rows(needs=8)
    held, items = data.matrix.toarray() > 0, list(data.items)
    looked = np.ones_like(held)
    looked[::2, items.index("0-a")] = looked[1::2, items.index("1-a")] = False
    fit = with_counts(partly_looked(held, looked, items))
    assert set(fit.substitutes("0-a").query("clear").index) == {"0-b", "0-c"}
    assert not {("0-a", "1-a"), ("1-a", "0-a")} & set(fit.pairs(None, repel=True).index)


def test_adding_counts_gives_those_of_all_the_rows():
    rng, items = np.random.default_rng(0), list("abcdefg")
    held, looked = rng.random((60, 7)) < 0.4, rng.random((60, 7)) < 0.8
    held[:40, 5:], looked[:40, 5:] = False, True
    old = Support.of(partly_looked(held[:40, :5], looked[:40, :5], items[:5]))
    added = old.plus(Support.of(partly_looked(held[40:], looked[40:], items)))
    for name, whole in vars(Support.of(partly_looked(held, looked, items))).items():
        assert np.array_equal(getattr(added, name), whole), name


def test_pairs_are_written_as_one_ranking(tmp_path):
    fit = trained("recommended")
    assert fit.pairs(20, out=tmp_path / "pairs.csv").lines.item() == 20
    written = pd.read_csv(tmp_path / "pairs.csv")
    assert written["rank"].tolist() == list(range(1, 21))
    assert written.set_index(["item", "other"]).index.equals(fit.pairs(20).index)


@pytest.mark.parametrize("value", [1e40, 1e-40, float("nan"), "many"])
def test_a_value_that_no_data_could_hold_is_refused(value):
    with pytest.raises(cs.InputError, match="`value=` must be"):
        trained("recommended").explain(["0-0", "0-1"], "0-2", value=value)


@pytest.mark.parametrize("autoguide", [AutoNormal, AutoDelta])
def test_latent_vectors_give_intervals_if_their_guide_has_a_spread(autoguide, tmp_path):
    model = cs.CSEFE(ROWS.items, 2, latent_vectors=True)
    cs.fit(ROWS.take(range(20)), model, latents=autoguide, epochs=1, batch_pairs=10**5, progress=False).save(tmp_path)
    fit = cs.load(tmp_path)
    for answer in (fit.complete(["0-0", "0-1"]), fit.similar("0-0"), fit.pairs(), fit.explain(["0-0", "0-1"], "0-2")):
        assert (answer.low < answer.high).all() if autoguide is AutoNormal else "low" not in answer
