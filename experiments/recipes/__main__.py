"""The recipes' command: python -m experiments.recipes NAME PATH --out FILE."""

from __future__ import annotations

from pathlib import Path

import click

from csefe_pyro.errors import InputError
from experiments.recipes import birds, ebird, journey, movielens, retail
from experiments.recipes.files import write

RECIPES = {"movielens": movielens, "journey": journey, "birds": birds, "ebird": ebird, "retail": retail}


@click.command(epilog="\n\n".join(f"{name}: {recipe.SOURCE}" for name, recipe in RECIPES.items()))
@click.argument("name", type=click.Choice(list(RECIPES)))
@click.argument("path", type=click.Path(path_type=Path), required=False)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .csv or .csv.gz.")
@click.option("--no-paper-filters", is_flag=True, help="ebird: keep every place and date.")
@click.option("--overwrite", is_flag=True, help="Replace the file at --out.")
def main(name: str, path: Path | None, out: Path, no_paper_filters: bool, overwrite: bool) -> None:
    """Turns the public file at PATH into a file headed row,item,value. Only journey needs no PATH."""
    recipe = RECIPES[name]
    if path is None and recipe is not journey:
        raise click.UsageError(f"The {name} recipe needs the PATH of its data. {recipe.SOURCE}")
    if no_paper_filters and recipe is not ebird:
        raise click.UsageError("--no-paper-filters is for the ebird recipe alone.")
    if out.exists() and not overwrite:
        raise click.ClickException(f"{out} exists. Choose another --out, or pass --overwrite.")
    try:
        data = recipe.load(path, **({"paper_filters": False} if no_paper_filters else {}))
        write(data, out)
    except InputError as error:
        raise click.ClickException(str(error)) from error
    size = f"{len(data):,} rows, {len(data.items):,} items, {data.lengths.mean():.1f} non-zeros a row"
    click.echo("\n".join([*data.notes, f"Wrote {out}: {size}.", recipe.SOURCE]))


if __name__ == "__main__":
    main()
