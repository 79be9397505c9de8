import click

from gpu_metrics.base.errors import needing_extra
from gpu_metrics.cli.common import Command, cluster_option
from gpu_metrics.config.reader import load_settings


def port_option(command: Command) -> Command:
    text = "The port to listen on.  [default: any that is free]"
    port = click.IntRange(0, 65535)
    return click.option("--port", metavar="N", type=port, default=0, help=text)(command)


@click.command()
@port_option
@cluster_option
def web(port: int) -> None:
    """Show your jobs in your browser.

    The command prints an address that contains a secret key, and the ssh command that lets your own
    computer reach that address. It accepts connections only from this host, and shows only the jobs
    that you may read.
    """
    with needing_extra("web"):
        from gpu_metrics.web import server
        from gpu_metrics.web.app import create_app
    # A broken config is told now, and not on the first page.
    load_settings()
    with server.until_stopped(), server.listen(port) as listener:
        server.serve(create_app, listener, click.echo)
