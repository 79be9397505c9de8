import click

from gpu_metrics.marks import wire
from gpu_metrics.marks.pipes import Pipes


@click.command()
@click.argument("name", required=False)
@click.option(
    "--end", "is_end", is_flag=True, help="End the present phase without beginning another."
)
def mark(name: str | None, is_end: bool) -> None:
    """Begin a named phase of a job, from the job's script.

    A phase is a part of a job, such as loading or training, that gets its own figures in the job's
    report. The phase NAME lasts until the next mark, or until the job ends. Outside a measured job,
    the command does nothing.
    """
    names = [wire.name_field(name)] if name else []
    if is_end == any(names):
        raise click.UsageError("Give a phase's name, or else --end.")
    pipes = Pipes()
    if pipes.is_any_open():
        pipes.send(wire.MARK, *names)
