"""The ``csefe`` command. These modules import torch only once a command runs, so that help is instant."""

import click

from csefe_pyro.cli import answers, demonstration, diagnosing, scoring, training


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="csefe_pyro")
def main() -> None:
    """Learns item vectors from baskets, ratings or checklists, and which items in a row explain each other."""


for _module in (demonstration, training, scoring, answers, diagnosing):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            main.add_command(_command)
