"""`gpu-metrics policy`: warn about idle jobs, cancel them, and show what was done."""

import click

from gpu_metrics.cli.policy_replay import replay


@click.group()
def policy() -> None:
    """Warn about idle jobs, and cancel them."""


policy.add_command(replay)
