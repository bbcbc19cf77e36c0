"""What the library's losses share: they give ``SVI`` its gradients, from a replay where they can."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from pyro.util import warn_if_nan
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.guide.foreign import autoguides_of, part_of
from csefe_pyro.inference.capture import Capture, Results
from csefe_pyro.model.base import Model


class Loss(pyro.infer.ELBO):
    """A loss for stock ``SVI``. A subclass writes ``__call__``, which gives the differentiable loss, or ``terms``."""

    network: nn.Module | None = None
    """What the loss itself learns."""

    def __init__(self, capture: bool | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.capture = Capture(capture)
        self._sites: dict[str, Any] = {}

    def terms(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """The loss, and the surrogate whose gradient estimates its own."""
        loss: Any = self(model, guide, *args, **kwargs)
        return loss, loss

    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss alone."""
        return float(self.terms(model, guide, *args, **kwargs)[0])

    def loss_and_grads(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss, with its gradient added to each parameter's."""
        loss: Any = float(self.backward(model, guide, *args, **kwargs))
        return warn_if_nan(loss, "loss")

    def backward(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The same with the loss left on the device, which then need not be waited for."""
        if len(args) == 1 and isinstance(args[0], Batch) and isinstance(model, Model):
            args = (args[0].on(model.intercept.device),)
        # A replay runs no handler. The one that SVI puts around a step only collects the parameters.
        collecting = [each for each in _PYRO_STACK if isinstance(each, TraceMessenger) and each.param_only]
        if len(args) != 1 or kwargs or len(_PYRO_STACK) > len(collecting) or not self.capture.applies(args[0]):
            loss, surrogate = self.terms(model, guide, *args, **kwargs)
            if getattr(surrogate, "requires_grad", False):
                surrogate.backward(retain_graph=self.retain_graph)
            return torch.as_tensor(loss).detach()
        stored = pyro.get_param_store()._params
        if any(stored.get(name) is not site["value"] for name, site in self._sites.items()):
            self.capture.forget()
            self._sites.clear()
        modules = partial(self._modules, model, guide)
        gradients = dict(self.capture(partial(self._gradients, model, guide), args[0], (model, guide), modules))
        loss, leaves = gradients.pop(""), [self._sites[name]["value"] for name in gradients]
        for site in self._sites.values():
            site["value"].unconstrained = weakref.ref(site["value"])  # As pyro.param does, at a tenth of its cost.
        for handler in collecting:
            handler.trace.nodes.update(self._sites)
        # The next replay overwrites its results, so they are copied.
        loss, *copies = torch._foreach_mul([loss, *gradients.values()], 1)
        for leaf, gradient in zip(leaves, copies, strict=True):
            leaf.grad = gradient if leaf.grad is None else gradient.add_(leaf.grad)
        return loss

    def _gradients(self, model: Any, guide: Any, batch: Batch) -> Results:
        """By the names of their parameters, and the loss under the empty name."""
        with poutine.block(), poutine.trace(param_only=True) as seen:
            loss, surrogate = self.terms(model, guide, batch)
        nodes: Any = seen.trace.nodes
        leaves = {name: leaf for name, site in nodes.items() if (leaf := site["value"].unconstrained()).requires_grad}
        self._sites |= {name: {"type": "param", "name": name, "value": leaf} for name, leaf in leaves.items()}
        found = torch.autograd.grad(surrogate, [*leaves.values()], allow_unused=True) if surrogate.requires_grad else ()
        return {"": loss.detach()} | {name: each for name, each in zip(leaves, found, strict=False) if each is not None}

    def _modules(self, model: Any, guide: Any) -> Iterator[nn.Module]:
        """Those that a step reads. For a function that is none of the library's, a module that is none either."""
        yield model if isinstance(model, nn.Module) else _Unknown()
        yield from filter(None, [self.network, guide and (part_of(guide) or _Unknown()), *autoguides_of(guide)])

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Any:
        return super()._get_trace(model, guide, args, kwargs)  # type: ignore[safe-super]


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
