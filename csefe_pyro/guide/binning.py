"""The paper's binning network."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from csefe_pyro.distributions.compiled import kernels, runs_compiled
from csefe_pyro.distributions.constrained_bernoulli import ConstrainedBernoulli
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide, network, squashed
from csefe_pyro.guide.evidence import Evidence

# With this many table entries to a bin's width, a bin's interpolated height is off by under 0.001.
_STEPS_PER_WIDTH = 16
# The table runs this many widths past the outer bins, where their heights are below 1e-6.
_MARGIN = 4
_SCORE_LIMIT = 30.0
_FEWEST_SAMPLED = 64


class BinningGuide(Guide):
    """Gives each context item a logit from its own score and a soft histogram of the others' scores.

    The network's output is an offset on the prior's logit, so an untrained guide is the prior. Its
    inputs are the score ``s_k``, the histogram ``h_l = sum_{k' != k} exp(-((s_k' - w_l) / width) ** 2)``
    over the context size C, the target's value, and the prior's logit. Under causes, the evidence's
    ``signals`` take the place of the scores.

    The first layer is linear in the histogram, so it is one term for the target, less a function of
    ``s_k`` alone that a table gives. The histograms of all the pairs are never formed.

    :param bins: how many centres ``w_l`` there are, ``spacing`` apart and centred on zero.
    :param width: of each bin.
    :param hidden: the sizes of the hidden layers.
    :param extra_inputs: also gives the network the intercept, log C, the mean score and the likelihood's slope.
    :param gradient_share: the network's gradient comes from this share of the targets, scaled up to stay unbiased.
        Under enumeration it comes from all.
    """

    name = "binning"

    def __init__(
        self,
        bins: int = 40,
        width: float = 0.1,
        hidden: Sequence[int] = (30, 15),
        *,
        spacing: float = 0.2,
        extra_inputs: bool = True,
        gradient_share: float = 0.15,
    ) -> None:
        super().__init__()
        if min(bins, len(hidden), *hidden) < 1 or not (width > 0 and spacing > 0 and 0 < gradient_share <= 1):
            raise InputError(
                "The binning guide needs at least one bin and one hidden layer, a width and a spacing above 0, "
                "and a gradient share above 0 and at most 1."
            )
        self.extra_inputs, self.gradient_share = extra_inputs, gradient_share
        self.reach = (bins - 1) / 2 * spacing + width
        """Scores further than this from zero fall in no bin."""
        self._step = width / _STEPS_PER_WIDTH
        half = round((self.reach + (_MARGIN - 1) * width) / self._step)
        grid = torch.arange(-half, half + 1, dtype=torch.float64) * self._step
        centres = (torch.arange(bins, dtype=torch.float64) - (bins - 1) / 2) * spacing
        heights = torch.exp(-(((grid[:, None] - centres) / width) ** 2))
        # Denormal numbers would slow every product that they enter.
        self.heights = nn.Buffer((heights * (heights > 1e-6)).to(torch.get_default_dtype()), persistent=False)
        self.from_histogram = nn.Linear(bins, hidden[0], bias=False)
        self.from_target = nn.Linear(6 if extra_inputs else 2, hidden[0])
        self.from_score = nn.Parameter(torch.empty(hidden[0]).uniform_(-1, 1))
        self.rest = network([*hidden, 1])

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        batch = evidence.batch
        scores = evidence.signals.nan_to_num().clamp_(-_SCORE_LIMIT, _SCORE_LIMIT)
        last = len(self.heights) - 1
        position = (scores / self._step).add_(last / 2).clamp_(0, last - 1)
        pairs = scores, position, batch.mask, batch.context_size
        of_target, table = self.from_target(self.target_features(evidence)), self.from_histogram(self.heights)

        sampled = max(_FEWEST_SAMPLED, round((evidence.enumerated or self.gradient_share) * len(batch)))
        chosen = torch.randperm(len(batch), device=scores.device)[:sampled]
        if runs_compiled(scores) and len(self.rest) == 3:
            middle, _, output = self.rest
            offsets = kernels("guide").offsets(pairs, chosen, (of_target, self.from_score, table), middle, output)
        elif len(chosen) == len(batch) or not torch.is_grad_enabled():
            offsets = self.plain_offsets(table, of_target, *pairs)
        else:
            learning = self.plain_offsets(table, *(part.index_select(0, chosen) for part in (of_target, *pairs)))
            with torch.no_grad():
                offsets = self.plain_offsets(table, of_target, *pairs)
            offsets = offsets.index_add(0, chosen, learning - learning.detach(), alpha=len(batch) / sampled)
        return ConstrainedBernoulli(evidence.prior_logits + offsets, batch.mask)

    def target_features(self, evidence: Evidence) -> Tensor:
        """(targets, features): the inputs that a target's pairs share, squashed to tame large values."""
        features = [evidence.batch.value, evidence.mean_prior_logit]
        if self.extra_inputs:
            features += [
                evidence.intercepts,
                evidence.batch.context_size.log(),
                evidence.mean_score,
                evidence.slope,
            ]
        return squashed(features)

    def plain_offsets(
        self, table: Tensor, of_target: Tensor, scores: Tensor, position: Tensor, mask: Tensor, size: Tensor
    ) -> Tensor:
        """The network's (n, width) outputs, in torch alone.

        ``table`` (entries, units) is the first layer's term for one score in the histogram, and is read
        at the (n, width) fractional ``position`` of each score. ``of_target`` is (n, units); ``size`` is (n,).
        """
        below, shape = position.long().view(-1), (*scores.shape, -1)
        weight = mask / size[:, None]
        high = position.frac() * weight
        own = table.index_select(0, below).view(shape) * (weight - high)[..., None]
        own = own.addcmul_(table.index_select(0, below + 1).view(shape), high[..., None])
        others = (of_target + own.sum(1))[:, None] - own
        return self.rest(others.addcmul_(scores[..., None], self.from_score).relu_())[..., 0]
