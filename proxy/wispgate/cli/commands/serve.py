"""`wispgate serve` runs the gateway. The work is done in `wispgate.server`."""

from pathlib import Path

import click

from wispgate.cli.options import config_option
from wispgate.server.imports import import_without


@click.command()
@config_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=4000, show_default=True, help="0 takes a free one."
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    envvar="WISPGATE_WORKERS",
    show_default=True,
    help="How many processes serve.",
)
def serve(config_path: Path, host: str, port: int, workers: int) -> None:
    """Run the gateway. SIGTERM drains it, and a changed config is reloaded."""
    import_without("structlog", "rich")
    from wispgate.server import launch

    launch.run(config_path, host, port, workers)
