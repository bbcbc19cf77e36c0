"""Questions about items and not about rows: which are alike, which call which, and which go together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import completion, neighbours
from csefe_pyro.analysis.answers import pairs as of_pairs
from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut
from csefe_pyro.analysis.answers.pairs import EXAMINED, supported
from csefe_pyro.analysis.answers.substitutes import FEWEST_ROWS, Substitutes
from csefe_pyro.api.delivery import Answer
from csefe_pyro.api.questions import Items, Ranking, check_open, warn_of_unheld
from csefe_pyro.data.catalogue import is_collection, positions
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.notes import warn
from csefe_pyro.phrases import counted

_MOST_EXAMINED = 2000


def similar(record: Record, items: Items | None, ranking: Ranking, by: str | None) -> Answer:
    """See ``Fit.similar``."""
    model, ensemble, support = record.point_model(), record.ensemble(), record.support

    def work(group: np.ndarray, cut: Cut) -> Columns:
        found = neighbours.similar(model, ensemble, group, cut, by)
        return found if support is None else found | {"support": support.items[found["item"]]}

    return _for_items(record, items, ranking, work, ["query", "item"])


def callers(record: Record, items: Items | None, ranking: Ranking, min_support: int | None) -> Answer:
    """See ``Fit.callers``."""
    usable = supported(record, min_support if min_support or ranking.top else 0)

    def work(group: np.ndarray, cut: Cut) -> Columns:
        return _with_support(record, of_pairs.callers(record, group, cut, usable), "query", "item")

    return _for_items(record, items, ranking, work, ["query", "item"])


def together(record: Record, items: Items | None, ranking: Ranking, min_support: int | None) -> Answer:
    """See ``Fit.together``."""
    check_open(record, True)
    ensemble, support, usable = record.ensemble(), record.counted("together"), supported(record, min_support or 0)
    shares = support.shares

    def work(group: np.ndarray, cut: Cut) -> Columns:
        singles, everyone = neighbours.singles(record.model, group), np.arange(len(group))
        found = completion.complete(ensemble, singles, everyone, cut, shares, True, usable(group) if usable else None)
        ends = {"item": group[found.pop("row")], "other": found.pop("item")}
        lines = _with_support(record, ends | found, "item", "other")
        together = pd.array(lines["support"]).to_numpy(float, na_value=np.nan)
        looked = support.holding(ends["item"], ends["other"])
        unknown = (looked == 0) & (support.items[ends["item"]] > 0)
        return lines | {"counted": np.where(unknown, np.nan, together / looked.clip(1))}

    return _for_items(record, items, ranking.of_open_rows(), work, ["item", "other"])


def substitutes(record: Record, items: Items | None, ranking: Ranking) -> Answer:
    """See ``Fit.substitutes``."""
    candidates = Substitutes(record)

    def work(group: np.ndarray, cut: Cut) -> Columns:
        return _with_support(record, candidates.of(group, cut), "item", "other")

    answer = _for_items(record, items, ranking, work, ["item", "other"])
    answer.if_empty = f"There is no candidate. That takes two like items, each in {FEWEST_ROWS} training rows."
    return answer


def pairs(record: Record, ranking: Ranking, repel: bool, min_support: int | None) -> Answer:
    """See ``Fit.pairs``."""
    usable = supported(record, min_support if min_support or ranking.top else 0, apart=repel)

    def work(cut: Cut) -> Columns:
        return _with_support(record, of_pairs.pairs(record, cut, repel, usable), "item", "other")

    ranking.parts([], pd.Index([]))  # This question has no keys, so lists by key are refused.
    empty = "The training rows show no pair that comes together less often than by chance." if repel else None
    return Answer(record, [ranking.cut], work, ["item", "other"], if_empty=empty, one_ranking=True)


def real_pairs(record: Record, ranking: Ranking, fdr: float, signs: Sequence[int] | None = None) -> Answer:
    """See ``cs.real_pairs``. With ``signs`` it has the real pairs of those signs alone, the strongest first."""
    if not 0 < fdr < 1:
        raise InputError(f"`fdr=` must lie between 0 and 1, not {fdr}.")
    ranking.parts([], pd.Index([]))
    items = record.commonest_first()
    items = items[np.isin(items, ranking.cut.candidates(len(items)))]
    items = np.sort(items[:EXAMINED] if ranking.among is None else items)
    if not 2 <= len(items) <= _MOST_EXAMINED:
        raise InputError(f"`among=` must name from 2 to {_MOST_EXAMINED:,} items, not {len(items):,}.")

    _warn_of_facts(record, items)

    def work(cut: Cut) -> Columns:
        found = of_pairs.real_pairs(record, items, fdr, cut)
        if signs is not None:
            kept = np.flatnonzero(found["real"] & np.isin(np.sign(found["effect"]), signs))
            kept = kept[np.argsort(-abs(found["effect"][kept]), kind="stable")[: cut.top]]
            found = {name: column[kept] for name, column in found.items()}
        return _with_support(record, found, "item", "other")

    empty = "The training rows show no such pair beyond doubt."
    return Answer(record, [ranking.cut], work, ["item", "other"], if_empty=empty, one_ranking=True)


def associations(record: Record, items: Items | None, rows: Dataset | None) -> pd.DataFrame:
    """See ``Fit.associations``."""
    known = record.model.items
    if items is None:
        chosen = np.sort(record.commonest_first()[:EXAMINED])
    else:
        chosen = pd.unique(positions(known, items, record.names))
    warn_of_unheld(record, chosen)
    if not 1 <= len(chosen) <= _MOST_EXAMINED:
        raise InputError(f"The matrix takes from 1 to {_MOST_EXAMINED:,} items, not {len(chosen):,}.")
    measure = Association.of(record) if rows is None else Association(record.ensemble().centre, record.model.rows(rows))
    matrix = measure.matrix(chosen).double().cpu().numpy()
    return pd.DataFrame(matrix, known[chosen].rename("item"), known[chosen].rename("other"))


def _for_items(
    record: Record, items: Items | None, ranking: Ranking, work: Callable[[np.ndarray, Cut], Columns], levels: list[str]
) -> Answer:
    """An answer for some items, or by default for all. One bare item needs no level of its own."""
    known = record.model.items
    asked = np.arange(len(known)) if items is None else positions(known, items, record.names)
    if not len(asked):
        raise InputError("Name at least one item.")
    if items is not None:
        warn_of_unheld(record, asked)
    groups, cut = ranking.parts(neighbours.in_groups(record.ensemble(), asked, ranking.cut), known)
    single = items is not None and not is_collection(items)
    hidden = (levels[0],) * single
    return Answer(
        record, groups, lambda group: work(group, cut(group)), levels, hidden=hidden, counts={"items": len(asked)}
    )


def _warn_of_facts(record: Record, items: np.ndarray) -> None:
    explained = record.counted("Calling a pair real").explained
    if explained is None and any(term.roles for term in record.model.terms):
        warn(
            "This run cannot allow for its rows' facts, so pairs that share a season or a place will seem real. "
            "Give it its rows with `fit.finish(train)`."
        )
    elif explained is not None and (rare := int((~np.isin(items, explained.items)).sum())):
        warn(
            f"The pairs of {counted(rare, 'item')} were not tested. "
            f"A run with facts tests its {len(explained.items)} commonest."
        )


def _with_support(record: Record, found: Columns, first: str, second: str) -> Columns:
    """The lines with the number of training rows that hold both of their items, if the run has that."""
    support = record.support
    return found if support is None else found | {"support": support.of_pairs(found[first], found[second])}
