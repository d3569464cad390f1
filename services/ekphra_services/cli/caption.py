"""`ekphra caption`."""

from pathlib import Path
from typing import Any

import click

from ekphra_services.cli.options import (
    decoding_options,
    endpoint_wait_option,
    escalation_options,
    model_options,
    take_decoding,
)

FORMATS = {".txt": "text", ".jsonl": "jsonl", ".csv": "csv", ".parquet": "parquet"}


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="JSON Lines, with objects, attributes and confidence.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to a .jsonl, .csv, .parquet or .txt file. Run the same command again to resume.",
)
@click.option("--format", "form", type=click.Choice(list(FORMATS.values())), help="[default: by the output's suffix]")
@click.option("--sidecar", is_flag=True, help="Write NAME.txt beside each image that has none.")
@click.option("--retry-failed", is_flag=True, help="Also redo the images that have an error in the output.")
@click.option("--overwrite", is_flag=True, help="Replace the output, or existing sidecars.")
@click.option("-q", "--quiet", is_flag=True, help="No progress bar or summary.")
@model_options
@escalation_options
@endpoint_wait_option
@decoding_options
def caption(
    paths: tuple[str, ...],
    as_json: bool,
    output: Path | None,
    form: str | None,
    sidecar: bool,
    retry_failed: bool,
    overwrite: bool,
    quiet: bool,
    **options: Any,
) -> int:
    """Caption image files, folders, s3:// prefixes, or - for an image on standard input.

    The exit status is 0 if every image has a caption, 1 if some failed, and 2 if the run couldn't go on.
    """
    if as_json and form not in (None, "jsonl"):
        raise click.UsageError(f"--json conflicts with --format {form}")
    form = "jsonl" if as_json else form or (FORMATS.get(output.suffix.lower(), "jsonl") if output else "text")
    if sidecar and (output or form != "text" or any(path == "-" or path.startswith("s3://") for path in paths)):
        raise click.UsageError("--sidecar takes image files, and no other output or format")
    if retry_failed and not output:
        raise click.UsageError("--retry-failed needs the --output of the earlier run")
    decoding = take_decoding(options)

    from ekphra.captioner import Captioner
    from ekphra_services.job import run_job
    from ekphra_services.outputs import open_output
    from ekphra_services.outputs.formats import Settings
    from ekphra_services.outputs.sidecars import Sidecars

    captioner = Captioner(**options)
    settings = Settings(captioner.model.id, captioner.checked(decoding), captioner.escalation)
    with Sidecars(overwrite) if sidecar else open_output(output, form, settings, overwrite, retry_failed) as sink:
        failed = run_job(captioner, paths, sink, decoding, quiet)
    return 1 if failed else 0
