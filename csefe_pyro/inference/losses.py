"""What the library's losses share: they give ``SVI`` its gradients, from a replay where they can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import _PYRO_STACK
from pyro.util import warn_if_nan
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.guide.foreign import autoguides_of, part_of
from csefe_pyro.inference.capture import Capture, Results


class Loss(pyro.infer.ELBO):
    """A loss for stock ``SVI``. A subclass writes ``__call__``, which gives the differentiable loss, or ``terms``."""

    network: nn.Module | None = None
    """What the loss itself learns."""

    def __init__(self, capture: bool | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.capture = Capture(capture)
        self._leaves: dict[str, Tensor] = {}

    def terms(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The loss, and the surrogate whose gradient estimates its own."""
        loss: Any = self(model, guide, *args, **kwargs)
        return loss, loss

    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss alone."""
        return float(self.terms(model, guide, *args, **kwargs)[0])

    def loss_and_grads(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss, with its gradient added to each parameter's."""
        return warn_if_nan(float(self.backward(model, guide, *args, **kwargs)), "loss")

    def backward(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The same with the loss left on the device, which then need not be waited for."""
        # A replay runs no handler. The one that SVI puts around a step only collects the parameters.
        if len(args) != 1 or kwargs or len(_PYRO_STACK) > 1 or not self.capture.applies(args[0]):
            loss, surrogate = self.terms(model, guide, *args, **kwargs)
            if getattr(surrogate, "requires_grad", False):
                surrogate.backward(retain_graph=self.retain_graph)
            return torch.as_tensor(loss).detach()
        stored = pyro.get_param_store()._params
        if any(stored.get(name) is not leaf for name, leaf in self._leaves.items()):
            self.capture.forget()
            self._leaves.clear()
        modules = partial(self._modules, model, guide)
        results = self.capture(partial(self._gradients, model, guide), args[0], (model, guide), modules)
        for name, gradient in results.items():
            if name:
                pyro.param(name)  # SVI steps the parameters that it sees.
                leaf = self._leaves[name]
                leaf.grad = gradient.clone() if leaf.grad is None else leaf.grad.add_(gradient)
        return results[""]

    def _gradients(self, model: Any, guide: Any, batch: Batch) -> Results:
        """By the names of their parameters, and the loss under the empty name."""
        with poutine.block(), poutine.trace(param_only=True) as seen:
            loss, surrogate = self.terms(model, guide, batch)
        nodes: Any = seen.trace.nodes
        leaves = {name: leaf for name, site in nodes.items() if (leaf := site["value"].unconstrained()).requires_grad}
        self._leaves |= leaves
        found = torch.autograd.grad(surrogate, [*leaves.values()], allow_unused=True) if surrogate.requires_grad else ()
        return {"": loss.detach()} | {name: each for name, each in zip(leaves, found, strict=False) if each is not None}

    def _modules(self, model: Any, guide: Any) -> Iterator[nn.Module]:
        """Those that a step reads. For a function that is none of the library's, a module that is none either."""
        yield model if isinstance(model, nn.Module) else _Unknown()
        yield from filter(None, [self.network, guide and (part_of(guide) or _Unknown()), *autoguides_of(guide)])

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Any:
        return super()._get_trace(model, guide, args, kwargs)


class OwnLoss(Loss):
    """A researcher's function of the model, the guide and the batch."""

    def __init__(self, function: Callable[..., Tensor], capture: bool | None = None) -> None:
        super().__init__(capture)
        self.function = function

    def __call__(self, *args: Any) -> Tensor:  # type: ignore[override]
        return self.function(*args)

    def _modules(self, model: Any, guide: Any) -> Iterator[nn.Module]:
        yield from [_Unknown(), *super()._modules(model, guide)]


_Unknown = type("_Unknown", (nn.Module,), {"__module__": "unknown"})
