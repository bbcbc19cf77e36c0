"""A checkout of the library, as something that takes measurements."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Measure = Callable[..., dict[str, float]]


@contextmanager
def checkout(folder: Path) -> Iterator[Measure]:
    """Gives ``measure(name, *args)``, which runs that function of measures.py on the library in ``folder``.

    Several ``processes`` take a measurement together over gloo, and the first one's is returned.
    """
    command = [sys.executable, "-P", str(Path(__file__).with_name("measures.py"))]
    path = os.pathsep.join(filter(None, [str(folder.resolve()), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as server:
        requests, replies = server.stdin, server.stdout
        assert requests and replies

        def measure(name: str, *args: Any, threads: int = 1, processes: int = 1) -> dict[str, float]:
            pickle.dump((name, args, threads, processes), requests)
            requests.flush()
            if not replies.peek(1):  # type: ignore[attr-defined]
                raise RuntimeError(f"The measurement {name} failed in {folder}, with the error above.")
            return pickle.load(replies)

        yield measure
