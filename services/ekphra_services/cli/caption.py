"""`ekphra caption`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ekphra.schema.options import Decoding
from ekphra.system.extras import require_extra
from ekphra_services.cli.input_options import input_options, take_inputs
from ekphra_services.cli.options import (
    decoding_options,
    endpoint_wait_option,
    escalation_options,
    model_options,
    ray_address_option,
    take_decoding,
)

if TYPE_CHECKING:
    from ekphra_services.outputs.settings import Settings

FORMATS = ("text", "jsonl", "csv", "parquet", "webdataset")

quiet_option = click.option("-q", "--quiet", is_flag=True, help="No progress bar or summary.")


def _suffix(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from ekphra.images.paths import has_image_suffix

    suffix = text if text.startswith((".", "_", "-")) else f".{text}"
    if not re.fullmatch(r"[\w.-]*\.\w+", suffix) or has_image_suffix(f"a{suffix}"):
        raise click.BadParameter("give an ending that no image has, such as .caption, .caption.txt or .xmp")
    return suffix


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="JSON Lines, with objects, attributes and confidence.")
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    help="A .jsonl, .csv, .parquet or .txt file, or a folder/ of Parquet parts. Run the same command again to resume.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS),
    help="webdataset writes tar shards back into a folder.  [default: by the output's suffix]",
)
@click.option("--sidecar", is_flag=True, help="Write NAME.txt beside each image that has none.")
@click.option(
    "--sidecar-suffix", "suffix", callback=_suffix, metavar="SUFFIX", help="In place of .txt. With .xmp, write XMP."
)
@click.option(
    "--sidecar-mode",
    "mode",
    type=click.Choice(["keep", "append", "prepend"]),
    default="keep",
    show_default=True,
    help="What to do with a sidecar's own text. The caption is added once.",
)
@click.option("--retry-failed", is_flag=True, help="Also redo the images that have an error in the output.")
@click.option("--overwrite", is_flag=True, help="Replace the output, or existing sidecars.")
@click.option("--ray", "on_ray", is_flag=True, help="Run on Ray Data. An --output with no suffix is a folder.")
@ray_address_option
@quiet_option
@input_options
@model_options
@escalation_options
@endpoint_wait_option
@decoding_options
def caption(
    paths: tuple[str, ...],
    as_json: bool,
    output: str | None,
    form: str | None,
    sidecar: bool,
    retry_failed: bool,
    overwrite: bool,
    on_ray: bool,
    ray_address: str | None,
    quiet: bool,
    **options: Any,
) -> int:
    """Caption image files, folders, archives, tables, URLs, s3:// prefixes, or - for an image on standard input.

    The exit status is 0 if every image has a caption, 1 if some failed, and 2 if the run couldn't go on.
    """
    if as_json and form not in (None, "jsonl"):
        raise click.UsageError(f"--json conflicts with --format {form}")
    form, on_ray = "jsonl" if as_json else form, on_ray or bool(ray_address)
    beside = {"suffix": options.pop("suffix"), "mode": options.pop("mode")}
    if sidecar and (output or form not in (None, "text") or any(one == "-" or "://" in one for one in paths)):
        raise click.UsageError("--sidecar takes image files, and no other output or format")
    if beside != {"suffix": None, "mode": "keep"} and not (sidecar or form == "webdataset"):
        raise click.UsageError("--sidecar-suffix and --sidecar-mode need --sidecar, or --format webdataset")
    if retry_failed and not output:
        raise click.UsageError("--retry-failed needs the --output of the earlier run")
    if output and "://" in output:
        raise click.UsageError("--output is a file or a folder on this machine")
    if on_ray and "-" in paths:
        raise click.UsageError("Ray's workers can't read standard input")
    if on_ray:
        require_extra("ray", "--ray")
    decoding, inputs = take_decoding(options), take_inputs(options)

    from ekphra.captioner import Captioner
    from ekphra_services.inputs.listing import list_entries
    from ekphra_services.job import run_here, run_job
    from ekphra_services.outputs.choose import open_output
    from ekphra_services.outputs.settings import Settings
    from ekphra_services.outputs.sidecars import Sidecars

    if captioner := None if on_ray else Captioner(**options):
        settings = Settings(captioner.model.id, captioner.checked(decoding), captioner.escalation)
    else:
        settings = _settings_of_workers(options, decoding)
    path, listing = Path(output) if output else None, partial(list_entries, paths, **inputs)
    folder = bool(output and path and (output.endswith(("/", os.sep)) or (on_ray and not path.suffix)))
    opening = partial(open_output, path, form, settings, folder=folder, retry_failed=retry_failed)
    with (Sidecars if sidecar else opening)(overwrite=overwrite, **beside) as sink:
        if captioner:
            failed = run_here(paths, listing, captioner, decoding, sink, quiet)
        else:
            from ekphra_services.ray.data import Work, run_on_ray

            runner = partial(run_on_ray, Work(options, settings.model, decoding), ray_address)
            failed = run_job(paths, listing, runner, sink, quiet)
    return 1 if failed else 0


def _settings_of_workers(options: dict[str, Any], decoding: Decoding) -> "Settings":
    """Without loading the networks, as the driver may lack the workers' device."""
    from ekphra.models.model import Model
    from ekphra.vlm.escalation import Escalation, check_options, own_model
    from ekphra_services.outputs.settings import Settings

    escalation = Escalation.chosen(
        options["model"], options["escalate"], options["escalate_below"], options["decoder"], "cpu"
    )
    check_options(decoding, escalation)
    return Settings(Model.load(own_model(options["model"]), options["detector"]).id, decoding, escalation)
