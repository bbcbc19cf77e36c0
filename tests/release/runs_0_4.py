"""The runs in ``frozen-0.4/``, in format 4. They are trained and asked as those of the same names in ``runs_0_3``.

``python -m tests.release.runs_0_4`` wrote them. They stand for what users have, and are never written again.
"""

import warnings
from pathlib import Path

from tests.release.runs_0_3 import freeze

FROZEN = Path(__file__).parent / "frozen-0.4"
NAMES = ("features", "item-features", "posterior-history", "long-rows", "prices", "pooled", "causes-unfinished")

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for run in NAMES:
        if not (FROZEN / f"{run}.json").exists():
            freeze(run, FROZEN)
