"""How quickly `ekphra review` answers on a large output."""

import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil
import urllib3

from ekphra.schema.results import Attribute, Box, Object, Result

WORDS = [f"word{number}" for number in range(2000)]


def made_up(number: int, draw: random.Random) -> Result:
    objects = tuple(Object(word, 0.9, Box(0.1, 0.1, 0.5, 0.5)) for word in draw.sample(WORDS[:80], 4))
    attributes = tuple(Attribute(word, 0.5) for word in draw.sample(WORDS, 10))
    caption, confidence = " ".join(draw.sample(WORDS, 11)), round(draw.random(), 4)
    return Result(f"photos/{number}.jpg", caption, confidence, (), "test@0", objects, attributes)


def measure(address: str) -> None:
    def timed(method: str, path: str, body: object = None) -> float:
        start = time.perf_counter()
        assert urllib3.request(method, f"{address}/v1/rows{path}", json=body, headers={"origin": address}).status == 200
        return 1000 * (time.perf_counter() - start)

    for name, query in {"a page": "", "by text": "?text=word12+word7", "by tag": "?tag=word3"}.items():
        print(f"{name}: {statistics.median(timed('GET', query) for _ in range(9)):.0f} ms")
    saves = []
    for row in urllib3.request("GET", f"{address}/v1/rows?count=9").json()["rows"]:
        seen = {"caption": row["result"]["caption"], "mark": None}
        saves.append(timed("PUT", f"/{row['key']}", {"caption": "A cat.", "mark": "edited", "seen": seen}))
    print(f"the first save: {saves[0]:.0f} ms; later ones: {statistics.median(saves[1:]):.0f} ms")


@click.command(help=__doc__)
@click.option("--rows", default=100_000, show_default=True)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        output, draw = Path(scratch, "captions.jsonl"), random.Random(0)
        output.write_text("".join(f"{made_up(number, draw).to_json()}\n" for number in range(rows)))
        start, command = time.perf_counter(), [sys.executable, "-m", "ekphra_services", "review", output, "--port=0"]
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"http\S+", server.stderr.readline())[0]
                print(f"{rows} rows open in {time.perf_counter() - start:.1f} s")
                measure(address)
                print(f"{server.memory_info().rss >> 20} MB")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
