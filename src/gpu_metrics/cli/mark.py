import click

from gpu_metrics.marks import wire
from gpu_metrics.marks.pipes import Pipes


@click.command()
@click.argument("name", required=False)
@click.option("--end", "is_end", is_flag=True, help="End the phase, and begin no other.")
def mark(name: str | None, is_end: bool) -> None:
    """Begin the phase NAME, from a job's script.

    The job's report then gives that phase its own figures. It lasts until the next mark, or the
    end of the job. Outside a measured job, this does nothing.
    """
    names = [wire.name_field(name)] if name else []
    if is_end == any(names):
        raise click.UsageError("Give a phase's name, or else --end.")
    pipes = Pipes()
    if pipes.is_any_open():
        pipes.send(wire.MARK, *names)
