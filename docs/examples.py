"""``python -m docs.examples DATA [PAGE...]`` runs the manual's examples, and rewrites their outputs and pictures.

The folder DATA holds the public files that the pages read. The tests run the same examples on small stand-ins.
"""

from __future__ import annotations

import io
import re
import shutil
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import click
import matplotlib.pyplot as plt
import pandas as pd

FOLDER = Path(__file__).parent
PAGES = [FOLDER.parent / "README.md", *sorted(FOLDER.glob("*.md"))]
# A block of text right after an example is its output.
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def run(page: str, names: dict[str, Any]) -> str:
    """Runs a page's examples in order, in the working folder, and gives the page with their outputs.

    One that starts with a comment such as ``# bulk.py`` is saved as that file.
    """

    def replace(example: re.Match[str]) -> str:
        with redirect_stdout(printed := io.StringIO()):
            if file := re.match(r"# (\w+\.py)\n", example["code"]):
                Path(file[1]).write_text(example["code"], encoding="utf-8")
            else:
                exec(example["code"], names)
        plt.close("all")
        if example["output"] is None:
            return example[0]
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        return f"```python\n{example['code']}```\n\n```text\n{output}```\n"

    with pd.option_context("display.max_columns", None, "display.width", 110):
        return EXAMPLE.sub(replace, page)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("pages", type=click.Path(exists=True, resolve_path=True, path_type=Path), nargs=-1)
def main(data: Path, pages: tuple[Path, ...]) -> None:
    for page in pages or PAGES:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            for file in data.iterdir():
                Path(file.name).symlink_to(file)
            page.write_text(text := run(page.read_text(encoding="utf-8"), {}), encoding="utf-8")
            for picture in Path().glob("*.png"):
                if f"pictures/{picture})" in text:
                    shutil.copy(picture, FOLDER / "pictures")


if __name__ == "__main__":
    main()
