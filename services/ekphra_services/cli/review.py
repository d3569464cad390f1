"""`ekphra review`."""

import contextlib
import sys
from pathlib import Path

import click

from ekphra_services.cli.options import device_option
from ekphra_services.security import Security

HOST, PORT = "127.0.0.1", 8090


@click.command()
@click.argument("output", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--port", "--http-port", type=click.IntRange(0, 65535), help=f"[default: {PORT}, or if taken, a free one]"
)
@click.option("--open/--no-open", "browse", default=None, help="Open a browser.  [default: from a terminal]")
@device_option
def review(output: Path, port: int | None, browse: bool | None, device: str) -> None:
    """Look through an output, a folder of sidecars or a store in a browser, and correct its captions.

    Each edit is saved at once. `ekphra train --captions OUTPUT` then learns from them.
    """
    from ekphra_services.saved import open_saved
    from ekphra_services.store.manifest import MANIFEST
    from ekphra_services.web.listing import Listing
    from ekphra_services.web.review import build_review
    from ekphra_services.web.server import HttpServer

    if sys.stderr.isatty():
        click.echo("Reading the captions...", err=True)
    listing, store = Listing(open_saved(output)), None
    if (output / MANIFEST).exists():
        from ekphra_services.store.store import Store

        store = Store(output, device)
    app = build_review(click.format_filename(output.resolve().name), listing, store)

    def listen(port: int) -> HttpServer:
        return HttpServer(app, HOST, port, Security(), insecure=False, grace=5, own_signals=True)

    try:
        server = listen(PORT if port is None else port)
    except OSError:
        if port is not None:
            raise
        server = listen(0)
    address = f"http://{HOST}:{server.port}"
    click.echo(f"Reviewing {len(listing):,} images at {address} (Ctrl+C stops it)", err=True)
    if sys.stderr.isatty() if browse is None else browse:
        click.launch(address)
    with contextlib.suppress(KeyboardInterrupt):  # which is how a review ends
        server.run([server.socket])
