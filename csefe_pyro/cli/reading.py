"""The flags that say how to read and prepare a file. Each is named as in ``read``; None means not given."""

import click

READING: list[click.Option] = [
    click.Option(
        ["--layout"],
        type=click.Choice(["long", "wide", "baskets"]),
        help="A line for each row and item (long, the default), a column for each item (wide), "
        "or a line for each basket.",
    ),
    click.Option(
        ["--row"],
        metavar="COL",
        multiple=True,
        help="The column that identifies a row, by name or number. Repeat it if several do.",
    ),
    click.Option(["--item"], metavar="COL", help="The column of items."),
    click.Option(["--value"], metavar="COL", help="The column of values, or 'none' to count each line as 1."),
    click.Option(
        ["--sep"],
        metavar="TEXT",
        help="The separator, such as '|', space or tab. Commas, semicolons, tabs and :: need no flag.",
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
        help="What to do with a repeated row and item.  [default: sum]",
    ),
    click.Option(
        ["--negative"],
        type=click.Choice(["error", "drop"]),
        help="What to do with negative values, such as returns.  [default: error]",
    ),
    click.Option(
        ["--missing"],
        type=click.Choice(["error", "drop"]),
        help="What to do with an entry that lacks its row, item or value.  [default: error]",
    ),
    click.Option(["--uncounted"], type=float, metavar="N", help="The value of an X: present, but not counted."),
]

PREPARATION: list[click.Option] = [
    click.Option(["--min-value"], type=float, metavar="X", help="Drop values below X."),
    click.Option(["--shift"], type=float, metavar="X", help="Then add X to each value that is left."),
    click.Option(["--cap"], type=float, metavar="X", help="Then lower values above X to X."),
    click.Option(["--presence"], is_flag=True, default=None, help="Keep presence only: every value becomes 1."),
    click.Option(["--min-item-rows"], type=int, metavar="N", help="Drop items found in fewer than N rows."),
    click.Option(["--min-row-items"], type=int, metavar="N", help="Drop rows with fewer than N items."),
]
