"""Two networks that score every item from the items shown: (rows, width) positions, and which of them count."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad, scaled_dot_product_attention

_HEADS = 4


class Autoencoder(nn.Module):
    """A denoising autoencoder with one hidden layer and a multinomial output (Mult-DAE, Liang et al. 2018)."""

    def __init__(self, items: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.encoder, self.bias = nn.Parameter(0.05 * torch.randn(items, dim)), nn.Parameter(torch.zeros(dim))
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(dim, items)

    def forward(self, items: Tensor, shown: Tensor) -> Tensor:
        weights = shown / shown.sum(1, keepdim=True).sqrt()
        code = embedding_bag(items, self.encoder, mode="sum", per_sample_weights=weights) + self.bias
        return self.output(self.dropout(code.tanh()))


class Attention(nn.Module):
    """Masked-item attention, in the manner of exponential family attention (Wibisono and Wang 2025).

    A mask token joins the row. All tokens attend to each other, and then the mask attends to them once more.
    Rows have no order, so there are no positions, and one mask stands for every hidden item.
    """

    def __init__(self, items: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.tokens = nn.Embedding.from_pretrained(0.1 * torch.randn(items + 1, dim), freeze=False)
        self.project, self.query = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.feed = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))
        self.norm, self.dropout, self.output = nn.LayerNorm(dim), nn.Dropout(dropout), nn.Linear(dim, items)

    def forward(self, items: Tensor, shown: Tensor) -> Tensor:
        tokens, visible = self.tokens(pad(items + 1, (1, 0))), pad(shown, (1, 0), value=True)
        queries, keys, values = self.project(tokens).chunk(3, -1)
        tokens = tokens + _attend(queries, keys, values, visible)
        mask = (tokens[:, :1] + _attend(self.query(tokens[:, :1]), tokens, tokens, visible))[:, 0]
        mask = self.dropout(self.norm(mask))
        return self.output(mask + self.dropout(self.feed(mask)))


def _attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    """Takes (rows, tokens, dim) tensors, and the (rows, tokens) keys that may be seen."""
    queries, keys, values = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in (queries, keys, values))
    return scaled_dot_product_attention(queries, keys, values, visible[:, None, None]).transpose(1, 2).flatten(2)
