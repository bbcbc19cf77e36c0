"""What priors, likelihoods, guides and models share: settings, per-item parameters, and registration."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import pyro
import torch
from torch import Tensor, nn

from csefe_pyro.data.batch import Batch

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class _Recorded(type):
    """Keeps a part's constructor arguments, and builds it with random numbers of its own."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            part = super().__call__(*args, **kwargs)
        signature = inspect.signature(part.__init__)
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        settings: dict[str, Any] = {}
        for name, value in arguments.arguments.items():
            keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            settings |= value if keywords else {name: value}
        part.__dict__["settings"] = settings
        return part


class Part(nn.Module, metaclass=_Recorded):
    """A module that a saved run can rebuild, from its class and its constructor's arguments.

    Those arguments are kept in ``settings``, and must be numbers, text, lists or other parts. The same
    arguments give the same starting weights.
    """

    name: ClassVar[str]
    settings: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def prepare(self, data: Dataset) -> None:
        """Called with the training rows before a new model's first step, to set buffers or starting values."""

    def extra_repr(self) -> str:
        shown = {key: value for key, value in self.settings.items() if isinstance(value, int | float | str | tuple)}
        return ", ".join(f"{key}={value!r}" for key, value in shown.items())


class PerItem(nn.Module):
    """A learned number for each item, or a vector of ``dim``, for use inside a part.

    The model gives it its size, counts its normal prior of spread ``scale`` once for the data set, and
    carries it over to a warm start. With ``around``, the values are offsets from one learned number
    that starts there. Vectors start at small random values, and numbers at zero.
    """

    def __init__(self, dim: int | None = None, *, scale: float = 1.0, around: float | None = None) -> None:
        super().__init__()
        self.scale = scale
        self.table = nn.Parameter(torch.zeros((0,) if dim is None else (0, dim)))
        self.shared = None if around is None else nn.Parameter(torch.tensor(float(around)))

    def of_targets(self, batch: Batch) -> Tensor:
        """(targets,) or (targets, dim)."""
        return self._at(batch, batch.item)

    def of_pools(self, batch: Batch) -> Tensor:
        """(pools, width) or (pools, width, dim). Index it by ``batch.pool``, or use ``batch.dot``."""
        return self._at(batch, batch.pool_items)

    def _at(self, batch: Batch, items: Tensor) -> Tensor:
        values = batch.lookup(self.table, items)
        return values if self.shared is None else values + self.shared


def per_item_modules(module: nn.Module) -> list[PerItem]:
    """The ``PerItem`` parameters anywhere inside a module."""
    return [child for child in module.modules() if isinstance(child, PerItem)]


def allocate(module: nn.Module, items: int, generator: torch.Generator) -> None:
    """Sizes a module's per-item tables, but for those that already have that size."""
    for child in per_item_modules(module):
        if len(child.table) != items:
            start = torch.randn(items, *child.table.shape[1:], generator=generator)
            start = (start * 0.1 * child.scale * (start.dim() > 1)).to(child.table)
            child.table = nn.Parameter(start, child.table.requires_grad)


def register(prefix: str, module: nn.Module) -> None:
    """Shows SVI a module's parameters, like ``pyro.module``.

    That one keeps whichever module took a name first, so that a second model in a process never
    trains. Here the caller takes the names over.
    """
    store = pyro.get_param_store()
    for name, parameter in module.named_parameters(prefix):
        if parameter.requires_grad:
            if name in store and store[name] is not parameter:
                del store[name]
            pyro.param(name, parameter)
