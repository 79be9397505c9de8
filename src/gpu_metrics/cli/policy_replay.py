import click


@click.command()
def replay() -> None:
    """Show what a policy would have done to past jobs."""
