"""What a CUDA graph refuses, and what it does, on any device."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_LIBRARIES = tuple(str(Path(str(module.__file__)).parent) for module in (torch, pyro))


class NotCapturableError(Exception):
    """A step does what no graph can hold. The message names the line."""


class Rules(TorchDispatchMode):
    """Inside this, an operation that waits for the device or copies from the host is an error."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports torch's compiler, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if name in _INDEXING:
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = not _READS.isdisjoint(op.tags) and kwargs.get("output_size") is None
        if reads:
            raise _refusal(f"reads from the device, by {name}")
        if name == "lift_fresh" and args[0].numel():
            raise _refusal("makes a tensor from Python's or NumPy's numbers")
        result = op(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, result)) if isinstance(each, Tensor)]
        if any(each.is_sparse for each in tensors):
            raise _refusal("makes a sparse tensor, whose size follows the data")
        if len({each.device for each in tensors if each.dim() or "copy" in name}) > 1:
            raise _refusal("moves numbers between the host and the device")
        return result


class Recording(Rules):
    """A stand-in for a CUDA graph: it repeats the same operations on the same memory, with no Python of the step."""

    def __init__(self) -> None:
        super().__init__()
        self._operations: list[tuple[Any, ...]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket.__name__ == "_unsafe_view"):
            # Aliases keep their shapes, whatever is done to the tensors later.
            self._operations.append((op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))))
        return result

    @torch.inference_mode()
    def replay(self) -> None:
        """Each result takes the place of the recorded one."""
        for op, args, kwargs, recorded in self._operations:
            for old, new in zip(tree_leaves(recorded), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _refusal(what: str) -> NotCapturableError:
    frames = [each for each in traceback.extract_stack() if not each.filename.startswith((*_LIBRARIES, __file__))]
    return NotCapturableError(f"line {frames[-1].lineno} of {frames[-1].filename} {what}")
