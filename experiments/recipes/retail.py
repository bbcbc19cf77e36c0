"""Online Retail: a year of a gift wholesaler's invoices, which the docs call the gifts."""

from __future__ import annotations

import pandas as pd

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from experiments.recipes.files import PathLike, find, require

SOURCE = (
    "Online Retail is data set 352 of the UCI Machine Learning Repository (Chen, Sain and Guo 2012). "
    "Give its workbook, or a Parquet file with the same columns."
)
_NAMES = {
    "InvoiceNo": "row",
    "StockCode": "item",
    "Quantity": "value",
    "CustomerID": "customer",
    "InvoiceDate": "time",
    "Country": "country",
    "Description": "name",
}


def load(path: PathLike) -> Dataset:
    """The gifts, from the workbook or the Parquet file at ``path``."""
    return invoices(sales(path))


def invoices(lines: pd.DataFrame) -> Dataset:
    """The lines of ``sales`` as rows, with the units bought and the products' names."""
    return Dataset.from_frame(lines, row="row", item="item", value="value", name="name")


def sales(path: PathLike, *, longest: int = 100, products: int = 1200) -> pd.DataFrame:
    """The lines of the commonest ``products``, in invoices of at most ``longest`` different products.

    Returns and free goods are left out, and so are postage and fees, whose codes do not start with five digits.
    """
    file = find(path, "Online Retail.xlsx", SOURCE)
    try:
        table = pd.read_excel(file, engine="calamine") if file.suffix == ".xlsx" else pd.read_parquet(file)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}. {SOURCE}") from error
    require(table.columns, [*_NAMES, "UnitPrice"], file, SOURCE)
    lines = table.query("Quantity > 0 and UnitPrice > 0")[list(_NAMES)].rename(columns=_NAMES)
    lines = lines.astype({"row": str, "item": str, "customer": "Int64"})
    lines = lines.assign(item=lines["item"].str.upper())[lines["item"].str.match(r"\d{5}")]
    lines = lines[lines.groupby("row")["item"].transform("nunique") <= longest]
    return lines[lines["item"].isin(lines.groupby("item")["row"].nunique().nlargest(products).index)]
