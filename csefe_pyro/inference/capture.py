"""Records a step once for each shape of batch, and replays it with no Python in between."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch, mapped, own_fields
from csefe_pyro.batching.layout import Layout
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.inference.recording import NotCapturableError, Recording, Rules
from csefe_pyro.notes import warn

Results = dict[str, Tensor]
Step = Callable[[Batch], Results]
# So many graphs are kept, and a step is given up once its Python values have changed so often before a replay.
_MOST_GRAPHS, _MOST_CHANGES = 32, 3


class Capture:
    """Runs a step plainly on the first batch of a shape, and records it when the second comes.

    A recording freezes Python's values without any error. So the numbers among the modules' attributes are watched, and
    the step is recorded again if one changes. The first replay is also compared with a plain step on the same batch and
    the same random numbers. A step that cannot be recorded, or whose replay differs, runs plainly from then on.

    :param wanted: by default steps are captured on CUDA alone. On a CPU, ``Recording`` stands in for the CUDA graph.
    :param checks_apart: the comparison is repeated each time that a graph's replays have grown by this factor.
    """

    def __init__(self, wanted: bool | None = None, checks_apart: int = 64) -> None:
        self.wanted, self._checks_apart = wanted, checks_apart
        self.refusal: str | None = None
        """Why it has given up."""
        self.replays = 0
        self._graphs: dict[Hashable, _Graph] = {}
        self._changes = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    def applies(self, batch: Any) -> bool:
        """Whether it would capture a step on this."""
        wanted = isinstance(batch, Batch) and (batch.layout.values.is_cuda if self.wanted is None else self.wanted)
        return wanted and self.refusal is None

    def __call__(
        self, step: Step, batch: Batch, owners: Sequence[Any], modules: Callable[[], Iterable[nn.Module]]
    ) -> Results:
        """The step's results, which a later call may overwrite.

        :param owners: the objects that make the step what it is.
        :param modules: gives those whose attributes and tensors it reads.
        """
        tensors: list[Tensor] = []
        key = (*map(id, owners), shape_of(batch, tensors))
        graph = self._graphs.get(key)
        if graph is not None and (changed := graph.watch.changed()):
            self._changes = 0 if graph.replays else self._changes + 1
            if self._changes == _MOST_CHANGES:
                self._give_up(f"{changed} changes from step to step")
            graph = None
        if graph is None:
            with _on_own_stream(batch), plain_torch():
                results = step(batch)
            if self.refusal is None:
                self._graphs[key] = _Graph(batch, _Watch(modules()), owners)
            if len(self._graphs) > _MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            return results
        if graph.replays == graph.next_check:
            return self._checked(graph, step, batch, tensors)
        self.replays += 1
        return graph.replay(tensors)

    def forget(self) -> None:
        """Frees the graphs."""
        self._graphs.clear()

    def _checked(self, graph: _Graph, step: Step, batch: Batch, tensors: list[Tensor]) -> Results:
        """A plain step, which a replay must equal."""
        generator = _generator(batch.layout.device)
        state, replayed = generator.get_state(), None
        with _on_own_stream(batch), plain_torch():
            try:
                if not graph.replays:
                    graph.record(step)
                generator.set_state(state)
                replayed = graph.replay(tensors)
            except NotCapturableError as error:
                self._give_up(str(error))
            generator.set_state(state)
            results = step(batch)
            if changed := graph.watch.changed():
                self._give_up(f"{changed} changes from step to step")
            elif replayed is not None and not _agree(replayed, results):
                self._give_up("a replay differed from a plain step, so it uses a Python or NumPy value that changes")
        graph.next_check = graph.replays * self._checks_apart
        return results

    def _give_up(self, why: str) -> None:
        self.refusal = why
        self.forget()
        warn(f"This step runs without capture, which is slower on a GPU, because {why}.")


class _Graph:
    """A step for one shape, with a batch of its own into which each new one is copied."""

    _recording: Any

    def __init__(self, batch: Batch, watch: _Watch, owners: Sequence[Any]) -> None:
        self.watch, self.replays, self.next_check = watch, 0, 0
        self._batch, self._owners, self._inputs = mapped(batch, torch.clone), owners, list[Tensor]()
        shape_of(self._batch, self._inputs)

    def record(self, step: Step) -> None:
        device = self._batch.layout.device
        with unvalidated():
            if device.type != "cuda":
                with Recording() as self._recording:
                    self._results = step(self._batch)
                return
            # A real capture that fails can leave the device unusable, so anything unfamiliar is tried by its rules.
            if not (self.watch.familiar and self._batch.layout.bounds and self._batch.amounts is not None):
                with Rules():
                    step(mapped(self._batch, torch.clone))
            self._recording = torch.cuda.CUDAGraph()
            with _uncollected():
                self._recording.capture_begin(capture_error_mode="thread_local")
                try:
                    self._results = step(self._batch)
                finally:
                    self._recording.capture_end()

    def replay(self, tensors: list[Tensor]) -> Results:
        for kind in {each.dtype for each in tensors}:
            pairs = [pair for pair in zip(self._inputs, tensors, strict=True) if pair[0].dtype == kind]
            torch._foreach_copy_([own for own, _ in pairs], [new for _, new in pairs])
        self._recording.replay()
        self.replays += 1
        return self._results


class _Watch:
    """The Python values and the tensors of some modules, as they were."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        every = {id(each): each for module in modules for each in module.modules()}.values()
        self.familiar = all(type(each).__module__.startswith(("csefe_pyro.", "torch.nn.")) for each in every)
        self._values = [
            (each, held, name, value)
            for each in every
            for held in (vars(each), each._parameters, each._buffers, each._modules)
            for name, value in held.items()
            if held is not vars(each) or isinstance(value, int | float | str | Tensor)
        ]
        self._tensors = [value for *_, value in self._values if isinstance(value, Tensor)]
        self._places = self._where()

    def changed(self) -> str | None:
        """What has changed, if anything has."""
        for module, held, name, value in self._values:
            if (now := held.get(name)) is not value and not (isinstance(value, int | float | str) and now == value):
                return f"{type(module).__name__}.{name}"
        return None if self._where() == self._places else "the memory of a tensor"

    def _where(self) -> list[tuple[int, bool]]:
        return [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._tensors]


def shape_of(value: Any, tensors: list[Tensor]) -> Hashable:
    """All of a batch that a recording freezes. Its tensors are added to a list."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if isinstance(value, Batch | Layout):
        value = tuple(getattr(value, name) for name in own_fields(value))
    if isinstance(value, tuple):
        return tuple([shape_of(each, tensors) for each in value])
    return value if isinstance(value, int | float) else id(value)


def _agree(replayed: Results, plain: Results) -> bool:
    """Up to the order of sums, which on a GPU varies, and may even flip a draw."""
    if replayed.keys() != plain.keys():
        return False
    wanted, found = ([each[name].float() for name in plain] for each in (plain, replayed))
    sizes, errors = (torch.stack(torch._foreach_norm(each)) for each in (wanted, torch._foreach_sub(found, wanted)))
    return not (errors > 3e-3 * sizes + 1e-4 * sizes.median()).any()


def _generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def _uncollected() -> Iterator[None]:
    """To free an old graph during a capture would spoil it, and a collection may do that."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def _on_own_stream(batch: Batch) -> Iterator[None]:
    """The default stream cannot be captured, and autograd binds a weight to the stream that first used it."""
    if (device := batch.layout.device).type != "cuda":
        yield
        return
    own, usual = _stream(device), torch.cuda.current_stream(device)
    own.wait_stream(usual)
    try:
        with torch.cuda.stream(own):
            yield
    finally:
        usual.wait_stream(own)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
