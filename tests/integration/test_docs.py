"""The manual's examples, as they are printed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import count, filterfalse
from pathlib import Path

import pytest

from ekphra_services.cli import ekphra
from tests.support.common import ASTRONAUT, CAT, COFFEE, MOTORCYCLE, REPOSITORY, photo, program

PAGES = {path.stem: path for path in (REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md")))}
# Outlines, and what takes minutes or never ends. Other tests run their like.
NOT_RUN = re.compile(r"\.\.\.|--ray|--detector|s3://|ekphra (train|index --kafka)")
PLACEHOLDERS = {r" \[--.*\]": "", "HOST:PORT": "127.0.0.1:9092", "--follow": "--count 1"}


def examples(page):
    text = re.sub(r"\\\n +", "", PAGES[page].read_text())
    return re.findall(r"^    (?:\$ )?((?:ekphra|curl|grpcurl|kcat) .*?)(?: &)?(?: +# .*)?$", text, re.MULTILINE)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, path in {"cat": CAT, "coffee": COFFEE, "astronaut": ASTRONAUT, "motorcycle": MOTORCYCLE}.items():
        shutil.copy(path, f"photos/{name}.png")
    for name in ("cat.jpg", "dog.jpg"):
        photo().save(name)
    Path("layout.json").write_text(re.search(r"```json\n(.*?)```", PAGES["layouts"].read_text(), re.DOTALL)[1])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_the_python_page_runs(home, capsys, server):
    page = PAGES["python"].read_text().replace("127.0.0.1:50051", server.grpc)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "sku-1 {'shop': 'north'}" in capsys.readouterr().out


@pytest.mark.parametrize("page", ["README", "command-line", "wording", "layouts", "search", "serving", "kafka"])
def test_a_pages_commands_run(page, home, serve, own_broker):
    """Each server and the broker get free ports, which then stand for the printed ones."""
    for name in ("curl", "grpcurl", "kcat"):
        program(name)
    changes, stage_ports, printed = PLACEHOLDERS | {"127.0.0.1:9092": own_broker.address}, count(50052), ""
    for line in filterfalse(NOT_RUN.search, examples(page)):
        for pattern, real in changes.items():
            line = re.sub(pattern, real, line)
        if line.startswith("ekphra serve"):
            server, port = serve(*shlex.split(line)[2:]), next(stage_ports) if "--stages" in line else 50051
            changes |= {f"127.0.0.1:{port}": server.grpc, "http://127.0.0.1:8080": server.http}
        else:
            done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=300)
            assert done.returncode == 0 and '"error"' not in done.stdout, (line, done.stdout, done.stderr)
            printed += done.stdout
    assert printed or json.loads(Path("captions.jsonl").read_text().splitlines()[0])["caption"]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_options_and_links_exist(page):
    for line in examples(page):
        for name, options in re.findall(r"ekphra (\w+)((?:(?!&&).)*)", line):
            known = {flag for option in ekphra.commands[name].params for flag in option.opts + option.secondary_opts}
            assert set(re.findall(r"--[a-z-]+", options)) <= known, line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / (target or PAGES[page].name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target
