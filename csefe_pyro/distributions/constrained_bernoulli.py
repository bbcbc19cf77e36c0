"""Independent Bernoulli bits, given that at least one is on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import constraints, register_kl
from torch.nn.functional import hardtanh, pad, softplus

from csefe_pyro.distributions.base import broadcast, masked
from csefe_pyro.distributions.compiled import kernels, runs_compiled
from csefe_pyro.distributions.subsets import SubsetDistribution

# Beyond this the normaliser's gradient overflows in single precision.
_LOGIT_LIMIT = 60.0


class ConstrainedBernoulli(SubsetDistribution):
    r"""Independent bits with ``p = sigmoid(logits)``, given that at least one is on.

    .. math:: P(b) = \frac{\prod_k p_k^{b_k} (1 - p_k)^{1 - b_k}}{1 - \prod_k (1 - p_k)}, \quad b \ne 0

    :param logits: (..., width), or (..., 1) when the slots share one. Limited to plus or minus 60.
    :param context: boolean (..., width), false on padding. All slots by default.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"logits": constraints.real_vector}

    def __init__(self, logits: Tensor, context: Tensor | None = None, validate_args: bool | None = None) -> None:
        logits = hardtanh(self._plain(logits), -_LOGIT_LIMIT, _LOGIT_LIMIT)  # A clamp, with a cheaper gradient.
        if context is None:
            context = torch.ones_like(logits, dtype=torch.bool)
        context = context.expand(broadcast(logits.shape, context.shape))
        self.logits = logits if logits.shape[-1] == 1 else torch.where(context, logits, 0.0)
        super().__init__(context, validate_args)

    @property
    def mean(self) -> Tensor:
        return (self._probs / self._normaliser[0].exp()[..., None]).expand(self.shape())

    def draw(self, shape: torch.Size) -> Tensor:
        """Exact, with no rejection: the first bit that is on from its own law, then the later bits freely."""
        probs = self._probs
        if probs.shape != shape[-probs.dim() :]:
            probs = probs.expand(shape)
        flat = probs.reshape(-1, shape[-1])
        sampler = kernels("distributions").sample_nonempty if runs_compiled(flat) else sample_nonempty
        return sampler(flat, shape.numel() // max(flat.numel(), 1)).view(shape)

    def relaxed(
        self, temperature: float, sample_shape: Sequence[int] = (), *, given: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """An exact draw, and a relaxed one from the same noise that has a gradient. It nears the first as the
        temperature falls. If an exact draw is ``given``, the noise is drawn given that, as REBAR needs.

        Until one bit is on, each is drawn given that it or a later one is. Every such choice is a Concrete bit.
        """
        free = self.logits.expand(self.context.shape)
        rates = masked(softplus(free), self.context).flip(-1).cumsum(-1).flip(-1)
        any_later = -(-pad(rates[..., 1:], (0, 1))).expm1()
        forced = free - any_later.clamp(min=1e-30).log()
        shape = self.shape(torch.Size(sample_shape)) if given is None else given.shape
        uniform = torch.rand(shape, dtype=free.dtype, device=free.device).clamp(1e-6, 1 - 1e-6)
        noise = uniform.logit()
        if given is not None:
            # The noise lies on the side of its threshold that the bit is on.
            sign, logits = 2 * given - 1, torch.where(given.cumsum(-1) > given, free, forced)
            noise = sign * (softplus(noise + softplus(sign * logits)) - sign * logits)

        def bits(step: Callable[[Tensor], Tensor]) -> Tensor:
            if_none, otherwise = (masked(step(each + noise), self.context) for each in (forced, free))
            none_yet = pad((1 - if_none).clamp(min=1e-30).log().cumsum(-1)[..., :-1], (1, 0)).exp()
            return otherwise.lerp(if_none, none_yet)

        exact = bits(lambda x: (x > 0).to(x)).round().detach() if given is None else given
        return exact, bits(lambda x: (x / temperature).sigmoid())

    def entropy(self) -> Tensor:
        return -self.log_mass(self.mean)  # The log mass is linear in the bits.

    def log_mass(self, value: Tensor) -> Tensor:
        # Counting from the likeliest pattern of bits keeps large logits from cancelling each other.
        log_nonempty, log_likeliest, likeliest = self._normaliser
        if self.logits.shape[-1] == 1:
            flips = (value.sum(-1) - likeliest) * self.logits[..., 0]
        else:
            flips = ((value - likeliest) * self.logits).sum(-1)
        return flips + (log_likeliest - log_nonempty)

    def _log_prob(self, value: Tensor) -> Tensor:
        aligned = value.shape[-2:] == self.context.shape and self.logits.shape[:-1] == value.shape[-2:-1]
        if aligned and value.dim() > 1 and runs_compiled(self.logits, value):
            return kernels("distributions").nonempty_log_prob(self.logits, self.context, value)
        return super()._log_prob(value)

    @property
    def _probs(self) -> Tensor:
        return masked(self.logits.sigmoid(), self.context)

    @cached_property
    def _normaliser(self) -> tuple[Tensor, Tensor, Tensor]:
        """For free bits: log P(any is on), log P(the likeliest pattern), and that pattern (or its size)."""
        logits, inside = self.logits, self.context
        if logits.shape[-1] == 1:
            inside = inside.sum(-1, keepdim=True)
        on = (logits > 0).to(logits.dtype)
        log_likeliest = -(softplus(logits * (1 - 2 * on)) * inside).sum(-1)
        log_empty = log_likeliest - (logits * on * inside).sum(-1)
        likeliest = (on * inside)[..., 0] if logits.shape[-1] == 1 else on
        return (-log_empty.expm1()).log(), log_likeliest, likeliest


@register_kl(ConstrainedBernoulli, ConstrainedBernoulli)
def _kl(first: ConstrainedBernoulli, second: ConstrainedBernoulli) -> Tensor:
    """Of two over the same contexts."""
    return first.log_mass(first.mean) - second.log_mass(first.mean)


def sample_nonempty(probs: Tensor, draws: int) -> Tensor:
    """(draws, n, width) selections from (n, width) probabilities that are zero on padding."""
    n, width = probs.shape
    any_yet = -(-probs.double()).log1p().clamp(min=-100).cumsum(-1).expm1()
    # A parallel sum can round upward on padding, which must never come first.
    any_yet = (any_yet * (probs > 0)).cummax(-1).values
    level = torch.rand(n, draws, dtype=any_yet.dtype, device=probs.device)
    first = torch.searchsorted(any_yet, (1 - level) * any_yet[:, -1:]).T[..., None]
    slots = torch.arange(width, device=probs.device)
    free = torch.rand(draws, n, width, dtype=probs.dtype, device=probs.device) >= 1 - probs
    return torch.where(slots > first, free, slots == first).to(probs.dtype)


def size_log_prob(logit: Tensor, context_size: Tensor, width: int) -> Tensor:
    """(n, width): log P(1 to ``width`` bits are on), for (n,) contexts whose slots share an (n,) logit."""
    size = torch.arange(1, width + 1, dtype=torch.float64, device=logit.device)
    unselected = context_size.double()[:, None] - size
    log_mass = size * logit.double()[:, None] - (size + 1).lgamma() - (unselected.clamp(min=0) + 1).lgamma()
    return log_mass.masked_fill(unselected < 0, -torch.inf).log_softmax(-1).to(logit.dtype)
