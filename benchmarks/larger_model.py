"""How fast a larger model is driven: a hub model beside transformers' pipeline, and an endpoint beside its capacity."""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.photos import folder_argument, full_size, link
from ekphra import Captioner
from ekphra.vlm.prompts import READY
from scripts.broker import free_port
from scripts.endpoint import StandIn


@click.group(help=f"{__doc__} FOLDER holds photos.")
def main() -> None:
    pass


@main.command()
@folder_argument
@click.option("--vlm", default="HuggingFaceTB/SmolVLM-256M-Instruct", show_default=True)
@click.option("--images", default=16, show_default=True)
@click.option("--tokens", "lengths", multiple=True, default=[16, 64], show_default=True, help="Of every answer.")
def hub(folder: Path, vlm: str, images: int, lengths: tuple[int, ...]) -> None:
    """Both get one 512-pixel tile, and must write exactly so many tokens. Loading and a first answer aren't timed."""
    import transformers

    photos, prompt = full_size(folder)[:images], READY["sentence"].template
    captioner = Captioner(device="cpu", decoder=vlm)
    pipeline = transformers.pipeline("image-text-to-text", vlm, device="cpu")
    pictures = pipeline.processor.image_processor
    pictures.do_image_splitting, pictures.size = False, pictures.max_image_size

    def ours(paths: list[Path], tokens: int) -> None:
        for result in captioner.caption_many(paths, prompt=prompt, max_tokens=tokens, extra={"min_new_tokens": tokens}):
            result.checked()

    def theirs(paths: list[Path], tokens: int) -> None:
        contents = [[{"type": "image", "image": str(path)}, {"type": "text", "text": prompt}] for path in paths]
        chats = [[{"role": "user", "content": content}] for content in contents]
        pipeline(text=chats, generate_kwargs={"max_new_tokens": tokens, "min_new_tokens": tokens})

    ours(photos[:1], 2), theirs(photos[:1], 2)
    for tokens in lengths:
        rates = []
        for run in (ours, theirs):
            start, core_start = time.perf_counter(), time.process_time()
            run(photos, tokens)
            rates.append(
                (len(photos) / (time.perf_counter() - start), (time.process_time() - core_start) / len(photos))
            )
            print(f"{tokens} tokens, {run.__name__}: {rates[-1][0]:.2f} images/s, {rates[-1][1]:.2f} core-seconds each")
        print(f"{tokens} tokens: {rates[0][0] / rates[1][0]:.1f} times the pipeline, in {pipeline.model.dtype}")


@main.command()
@folder_argument
@click.option("--slots", default=256, show_default=True)
@click.option("--seconds", default=2.0, show_default=True, help="That an answer takes.")
@click.option("--images", default=7680, show_default=True)
@click.option("--refuses", is_flag=True, help="Answer 429 when the slots are full, and not queue.")
def endpoint(folder: Path, slots: int, seconds: float, images: int, refuses: bool) -> None:
    """Times the whole of `ekphra caption`, with its start and its ramp, against a stand-in on loopback."""
    port = free_port()
    server = multiprocessing.Process(target=_serve, args=[slots, seconds, refuses, port], daemon=True)
    server.start()
    with tempfile.TemporaryDirectory() as scratch:
        photos, output = link(full_size(folder), images, Path(scratch, "photos")), Path(scratch, "out.jsonl")
        command = [sys.executable, "-m", "ekphra_services", "caption", photos, "--output", output]
        start, samples = time.perf_counter(), []
        with psutil.Popen([*command, "--decoder", f"http://127.0.0.1:{port}/v1#big"]) as job:
            while job.poll() is None:
                written = output.stat().st_size if output.exists() else 0
                samples.append((time.perf_counter() - start, written, job.memory_info().rss, sum(job.cpu_times()[:2])))
                time.sleep(0.1)
    server.kill()
    if job.returncode:
        raise click.ClickException("some images failed")
    times, written, memory, core_seconds = np.array(samples).T
    early, late = np.interp([0.1, 0.9], written / written[-1], times)
    for part, rate in (("whole run", images / times[-1]), ("middle 80%", 0.8 * images / (late - early))):
        print(f"{part}: {rate:.1f} images/s, {rate * seconds / slots:.0%} of capacity")
    print(f"{1000 * core_seconds[-1] / images:.1f} ms of a core an image")
    print("MB in each fifth of the run:", *(int(part.max() / 2**20) for part in np.array_split(memory, 5)))


def _serve(*settings) -> None:
    server = StandIn(*settings)
    server.asked = None
    server.serve_forever()


if __name__ == "__main__":
    main()
