import base64
import re
import warnings
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.api import findings
from experiments.explanations.planted import planted
from tests.simulate import scrambled

LABELS = ["<script>alert(1)</script>", '"><img src=x>', r"$\bad$ & co", "茶\x07"]
DATA = cs.Dataset.from_baskets({"<i>row</i>": LABELS, "other": LABELS[:2]})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def fit():
    fit = cs.Fit(scrambled(cs.CSEFE(DATA.items, 3)), cs.BinningGuide())
    fit.notes, fit.finished = ["<script>note</script>"], False
    return fit


def test_the_page_is_self_contained_keeps_labels_as_text_and_repeats(fit, tmp_path):
    path = tmp_path / "page.html"
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        diagnosis = fit.report(DATA, path, show_row=True)
    page = Page(path)
    assert not page.tags & {"script", "link", "i"}
    assert all(
        text in page.text for text in ["<script>note</script>", "<i>row</i>", diagnosis.warnings["not_converged"]]
    )
    assert [source.partition(",")[0] for source in page.sources] == ["data:image/svg+xml;base64"] * 8
    pictures = [ElementTree.fromstring(base64.b64decode(source.partition(",")[2])) for source in page.sources]
    drawn = "".join(pictures[2].itertext())
    assert all(label.rstrip("\x07") in drawn for label in LABELS)

    first = path.read_bytes()
    path.write_text("old")
    fit.report(DATA, path, overwrite=True, show_row=True)
    assert path.read_bytes() == first


def test_the_page_shows_no_ones_row_unasked(fit, tmp_path):
    fit.report(DATA, tmp_path / "page.html", draws=50)
    page = Page(tmp_path / "page.html")
    assert "<i>row</i>" not in page.text and "One item of row" not in page.text and len(page.sources) == 7


def test_the_page_leads_with_what_was_planted(tmp_path):
    rows = planted(2500, 6, seed=0).to_frame()
    rows["item"] = rows["item"].replace({"caller": LABELS[0], "rival": LABELS[1]})
    rows["<b>shop</b>"] = np.where(rows["row"].isin(rows["row"][rows["item"] == "stopper"]), "<u>north</u>", "south")
    train, _, test = cs.Dataset.from_frame(rows, feature=["<b>shop</b>"]).split(valid=0, test=0.1)
    fit = cs.fit(train, dim=8, epochs=8, progress=False)
    fit.report(test, tmp_path / "page.html", targets=20, draws=50)
    page, html = Page(tmp_path / "page.html"), (tmp_path / "page.html").read_text("utf-8")
    assert not page.tags & {"script", "b", "u"}
    parts = [unescape(re.sub("<.*?>", "|", part)) for part in html.split("<h2")[1:]]
    together, avoids, substitutes, themes, shop, baselines = parts[:6]
    both = ((train.matrix[:, train.items.get_indexer([LABELS[0], "called"])] > 0).sum(1) == 2).sum()
    assert f"|{LABELS[0]}|" in together and f"|{both}|" in together
    assert LABELS[1] in avoids and LABELS[1] in substitutes and "called by twins" in themes
    assert "|stopper||<u>north</u> (" in shop
    assert f"{fit.evaluate(test, ranking=True).popularity_recall_at_10:.1%}" in baselines
    assert "would be too good" not in page.text and not re.search(r"\de-\d\d", page.text)


def test_the_figures_on_the_page_are_plain_counts():
    """A launch in September, a season in December, and a small country that likes one item."""
    rng, count = np.random.default_rng(0), 4000
    date = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(365, size=count), "D")
    country, chance = rng.choice(["home", "big", "small"], count, p=[0.85, 0.13, 0.02]), np.full((count, 12), 0.15)
    chance[:, 0], chance[:, 1] = np.where(date.month >= 9, 0.3, 0), np.where(date.month == 12, 0.5, 0.03)
    chance[:, 2] = pd.Series(country).map({"home": 0.02, "big": 0.15, "small": 0.5})
    held = rng.random(chance.shape) < chance
    held[:, 4] |= held[:, 3] & (rng.random(count) < 0.5)
    held[:, 6] &= ~held[:, 5] | (rng.random(count) < 0.2)
    table = pd.DataFrame(held.astype(int), columns=["new", "tinsel", "herring", *"abcdefghi"])
    lines = table.assign(date=date, country=country).rename_axis("InvoiceNo").reset_index()
    data = cs.Dataset.from_frame(lines, layout="wide", row="InvoiceNo", time="date", feature="country")
    fit = cs.fit(data, dim=4, progress=False)
    fit.reading = {"row": "InvoiceNo"}  # A file leaves this.
    found = {each.title: each for each in findings.sections(findings.Subject(fit.record, data, data.lengths))}

    for title, pair in ("What goes together", "ab"), ("What avoids what", "cd"):
        ((_, line),), cells = found[title].table.iterrows(), pd.crosstab(*(table[item] for item in pair)).to_numpy()
        assert (line["Item"] + line["Other item"], line["Invoices with both"]) == (pair, cells[1, 1])
        odds = cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0]
        assert line["Counted odds ratio"] == pytest.approx(odds, rel=0.05)
        assert 0.4 < np.log(line["Modelled odds ratio"]) / np.log(odds) < 1.2  # The prior shrinks a lone link.
    for title, item, level, rows in [
        ("What country does", "herring", "small", country == "small"),
        ("What the season does", "tinsel", "December", date.month == 12),
    ]:
        ((_, line),), share = found[title].table.iterrows(), table[item][rows].mean()
        assert list(line[:3]) == [item, f"{level} ({rows.sum()})", f"{share:.1%}"]
        assert float(line["Modelled, highest"][:-1]) == pytest.approx(100 * share, rel=0.25)
    assert found["How well it predicts"].table.empty
    assert {*found["Substitutes"].table.iloc[0, :2]} == {"c", "d"}


def test_a_fit_with_nothing_to_infer_is_reported_on_rows_of_one_item(tmp_path):
    fit = cs.Fit(cs.CSEFE(DATA.items, 1, cs.Bernoulli(), cs.NoSelection()))
    fit.report(cs.Dataset.from_baskets([LABELS[:1]]), tmp_path / "page.html", show_row=True)
    page = Page(tmp_path / "page.html")
    assert "The guide" not in page.text and len(page.sources) == 5
    assert "No warnings." in page.text


@pytest.mark.parametrize(
    ("name", "message"), [("kept", "`overwrite=True`"), ("", "is a folder"), ("no/page", "no folder")]
)
def test_a_bad_path_is_refused_and_nothing_is_lost(fit, tmp_path, name, message):
    (tmp_path / "kept").write_text("mine")
    with pytest.raises(cs.InputError, match=message):
        fit.report(DATA, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]
