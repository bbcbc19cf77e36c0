"""Puts other values in place of a module's attributes, without changing the module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def replaced(module: Module, values: Mapping[str, Any]) -> Module:
    """A module that shares all with this one but the attributes that ``values`` names, such as ``prior.pi``."""
    return _copied(module, values) if values else module


def in_eval_mode(module: Module) -> Module:
    """The same with dropout and the like switched off. The library's own parts have no use for a mode."""
    own = ("csefe_pyro.", "torch.nn.modules.container", "torch.nn.modules.linear", "torch.nn.modules.activation")
    if any(part.training and not type(part).__module__.startswith(own) for part in module.modules()):
        return _copied(module, {}).eval()
    return module


def _copied(module: Module, values: Mapping[str, Any]) -> Module:
    copies = {id(child): object.__new__(type(child)) for child in module.modules()}
    for child in module.modules():
        children = {name: copies.get(id(each)) for name, each in child._modules.items()}
        vars(copies[id(child)]).update(vars(child), _modules=children, _parameters=dict(child._parameters))
    copied: Any = copies[id(module)]
    for name, value in values.items():
        path, _, attribute = name.rpartition(".")
        owner = copied.get_submodule(path)
        (owner._parameters if attribute in owner._parameters else vars(owner))[attribute] = value
    return copied
