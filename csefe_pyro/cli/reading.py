"""The flags that say how to read and prepare a file. Each is named as in ``read``; None means not given."""

import click


def conditions(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]] | None:
    """The values, by column."""
    wanted: dict[str, list[str]] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} is not of the form COL=VALUE.")
        wanted.setdefault(column.strip(), []).append(value.strip())
    return wanted or None


def column_names(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str] | list[str] | None:
    """New names by column, or else a name for each column in turn."""
    if any("=" in text for text in texts):
        return {column: names[-1] for column, names in (conditions(context, option, texts) or {}).items()}
    return list(texts) or None


READING: list[click.Option] = [
    click.Option(
        ["--layout"],
        type=click.Choice(["long", "wide", "baskets", "ebird", "text"]),
        help="A line for each row and item (long, the default), a column for each item (wide), "
        "a line for each basket, a file from eBird, or lines of words.",
    ),
    click.Option(
        ["--row"],
        metavar="COL",
        multiple=True,
        help="The column that identifies a row, by name or number. Repeat it if several do.",
    ),
    click.Option(["--item"], metavar="COL", help="The column of items."),
    click.Option(["--value"], metavar="COL", help="The column of values, or 'none' to count each line as 1."),
    click.Option(["--name"], metavar="COL", help="The column of the items' titles."),
    click.Option(["--position"], metavar="COL", help="The column that puts each row's items in order."),
    click.Option(
        ["--where"],
        metavar="COL=VALUE",
        multiple=True,
        callback=conditions,
        help="Keep only the lines with this value. Repeat it for more values or more columns.",
    ),
    click.Option(
        ["--drop-column", "drop_columns"],
        metavar="COL",
        multiple=True,
        help="A column to pass over, such as one of a wide table that is not an item. Repeatable.",
    ),
    click.Option(["--transpose"], is_flag=True, default=None, help="The lines are items, and the columns are rows."),
    click.Option(["--sheet"], metavar="NAME", help="The sheet of a workbook that has several."),
    click.Option(
        ["--sep"],
        metavar="TEXT",
        help="The separator, such as ':', space or tab. Commas, semicolons, tabs, | and :: need no flag.",
    ),
    click.Option(
        ["--header/--no-header"],
        default=None,
        help="Whether the first line names the columns, where the file does not show it.",
    ),
    click.Option(
        ["--decimal"],
        type=click.Choice([".", ","]),
        help="The decimal mark, where the values do not show it.",
    ),
    click.Option(["--encoding"], metavar="NAME", help="The text encoding, such as cp1252.  [default: utf-8]"),
    click.Option(
        ["--duplicates"],
        type=click.Choice(["sum", "last", "max", "error"]),
        help="What to do with a repeated row and item.  [default: sum counts, and keep the last rating]",
    ),
    click.Option(
        ["--negative"],
        type=click.Choice(["error", "drop", "keep"]),
        help="What to do with negative values: drop returns, or keep signed measurements.  [default: error]",
    ),
    click.Option(
        ["--missing"],
        type=click.Choice(["error", "drop", "unobserved"]),
        help="What to do with an entry that lacks its row, item or value.  [default: error]",
    ),
    click.Option(["--uncounted"], type=float, metavar="N", help="The value of an X: present, but not counted."),
]

DESCRIPTION: list[click.Option] = [
    click.Option(["--feature"], metavar="COL", multiple=True, help="A category or number of the row. Repeatable."),
    click.Option(["--category"], metavar="COL", multiple=True, help="A feature whose numbers are only labels."),
    click.Option(
        ["--time"], metavar="COL", multiple=True, help="The row's date, for season and history. Repeat it for a clock."
    ),
    click.Option(
        ["--time-format"],
        metavar="TEXT",
        help="Such as %d/%m/%Y, or days, seconds or milliseconds since 1970.  [default: as in 2011-12-09 08:26]",
    ),
    click.Option(["--owner"], metavar="COL", help="The customer or site, whose earlier rows are the row's history."),
    click.Option(["--exposure"], metavar="COL", help="How long or how widely the row was looked at."),
    click.Option(["--row-table"], metavar="FILE", help="A table that has those columns, and the row's or the owner's."),
    click.Option(["--item-table"], metavar="FILE", help="A table of items, and their categories, numbers or names."),
    click.Option(
        ["--cell-table"], metavar="FILE", help="A table of prices or the like, by item and by week, store or row."
    ),
    click.Option(
        ["--cell-feature"], metavar="COL", multiple=True, help="A column of that table, or of the sales lines."
    ),
    click.Option(
        ["--offered"], metavar="COL", help="A column of that table that is 0 where the item was not on offer."
    ),
    *(
        click.Option(
            [f"--{kind}-column", f"{kind}_columns"],
            metavar="[COL=]NAME",
            multiple=True,
            callback=column_names,
            help=f"Rename a column of the {kind} table; or if that has no header, name each in turn.",
        )
        for kind in ("row", "item", "cell")
    ),
    click.Option(
        ["--gap", "gaps"],
        metavar="COL=VALUE",
        multiple=True,
        callback=conditions,
        help="A value that means missing, such as customer=0. With no VALUE, only an empty cell does. Repeatable.",
    ),
    click.Option(["--unobserved"], metavar="FILE", help="A table of the row and item pairs that were not looked for."),
]

PREPARATION: list[click.Option] = [
    click.Option(["--min-value"], type=float, metavar="X", help="Drop values below X."),
    click.Option(["--shift"], type=float, metavar="X", help="Then add X to each value that is left."),
    click.Option(["--cap"], type=float, metavar="X", help="Then lower values above X to X."),
    click.Option(["--presence"], is_flag=True, default=None, help="Keep presence only: every value becomes 1."),
    click.Option(
        ["--drop-item", "drop_items"],
        metavar="ITEM",
        multiple=True,
        help="Leave out this item, such as postage. Repeatable.",
    ),
    click.Option(["--max-row-items"], type=int, metavar="N", help="Drop rows with more than N items."),
    click.Option(["--min-item-rows"], type=int, metavar="N", help="Drop items found in fewer than N rows."),
    click.Option(["--min-row-items"], type=int, metavar="N", help="Drop rows with fewer than N items."),
]
