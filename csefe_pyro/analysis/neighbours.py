"""Items that are alike, and pairs that attract or repel."""

from __future__ import annotations

import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE

_PRODUCTS_AT_ONCE = 8_000_000


def table(model: CSEFE, by: str) -> Tensor:
    """(items, dim): the embeddings ``rho`` or the context vectors ``alpha``."""
    if by not in ("rho", "alpha"):
        raise InputError(f"The vectors are rho or alpha, not {by!r}.")
    return getattr(model, by).detach()


def similar(model: CSEFE, item: int, top: int | None, by: str) -> pd.DataFrame:
    """The other items by their cosine ``similarity`` to the one at this position."""
    vectors = table(model, by)
    lengths = vectors.norm(dim=1).clamp(min=1e-30)
    similarity, order = (vectors @ (vectors[item] / lengths[item]) / lengths).cpu().sort(descending=True, stable=True)
    others = order != item
    index = model.items[order[others][:top].numpy()].rename("item")
    return pd.DataFrame({"similarity": similarity[others][:top].double().clamp(-1, 1).numpy()}, index=index)


def pairs(model: CSEFE, top: int, repel: bool) -> pd.DataFrame:
    """The pairs with the highest ``score``, or the lowest: the mean of each one's score for the other."""
    rho, alpha, sign = table(model, "rho"), table(model, "alpha"), -1 if repel else 1
    left, right = torch.cat([rho, alpha], 1) * (sign / 2), torch.cat([alpha, rho], 1)
    count = len(left)
    top, at_once = min(top, count * (count - 1) // 2), max(1, _PRODUCTS_AT_ONCE // count)
    best, codes = left.new_empty(0), torch.empty(0, dtype=torch.long, device=left.device)
    for first in range(0, count, at_once):
        scores = left[first : first + at_once] @ right[first:].T
        repeats = torch.ones_like(scores, dtype=torch.bool).tril()
        found, where = scores.masked_fill_(repeats, -torch.inf).view(-1).topk(min(top, scores.numel()))
        code = (first + where // scores.shape[1]) * count + first + where % scores.shape[1]
        best, kept = torch.cat([best, found]).topk(min(top, len(best) + len(found)))
        codes = torch.cat([codes, code])[kept]
    items = [model.items[part.cpu().numpy()] for part in (codes // count, codes % count)]
    index = pd.MultiIndex.from_arrays(items, names=["item", "other"])
    return pd.DataFrame({"score": sign * best.double().cpu().numpy()}, index=index)
