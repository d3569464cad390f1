"""The built wheel, installed with no extra into an empty environment, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from ekphra.export import built_in_models
from ekphra.models.downloads import tower_file
from ekphra.models.model import Model
from ekphra.system.files import cache_folder
from ekphra_services.client import Client
from scripts.processes import Server
from tests.support.common import CAT, COFFEE, REPOSITORY

MB = 10**6
# A child's figures include its parent's memory, so a small parent takes them.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss)"""


class Install:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.env = os.environ | {"EKPHRA_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
        self._tool("hatchling", "build", "-t", "wheel", "-d", folder)
        self.wheel = next(folder.glob("*.whl"))
        self._tool("uv", "venv", "-q", "--python", sys.executable, folder / "venv")
        self.add(self.wheel)
        (folder / "cache").mkdir()
        (folder / "cache/downloads").symlink_to(cache_folder("downloads"))

    def add(self, *arguments):
        self._tool("uv", "pip", "install", "-q", "--python", self.python, "-c", "constraints.txt", *arguments)

    def _tool(self, *arguments):
        subprocess.run([sys.executable, "-m", *arguments], cwd=REPOSITORY, check=True)

    def run(self, *arguments, status=0, under=()):
        command = [*under, self.python.with_name("ekphra"), *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr * bool(status)


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    yield Install(folder := tmp_path_factory.mktemp("light"))
    shutil.rmtree(folder)


def test_it_is_small_and_has_no_torch(light):
    files = [path for path in light.folder.glob("venv/lib/**/*") if path.is_file()]
    bytecode = 2 * sum(path.stat().st_size for path in files if path.suffix == ".py")  # more than pip would add
    assert sum(path.stat().st_size for path in files) + bytecode < 900 * MB
    assert light.wheel.stat().st_size < 100 * MB
    packages = {path.name for path in light.folder.glob("venv/lib/*/site-packages/*")}
    assert "onnxruntime" in packages and not packages & {"torch", "transformers", "lancedb", "boto3", "ray"}


def test_the_first_caption_is_quick_and_small(light, captioner):
    tower_file(Model.load().config.backbone, "encoder")
    shutil.rmtree(light.folder / "cache/graphs", ignore_errors=True)
    *caption, figures = light.run("caption", CAT, under=[light.python, "-c", MEASURE]).splitlines()
    seconds, memory = map(float, figures.split())  # of the processor, which other tests don't add to
    assert captioner.caption(CAT).caption in caption[0] and seconds < 15 and memory < 1500 * MB


@pytest.mark.parametrize(
    "model", [one for one in built_in_models() if one.source != "default"], ids=lambda one: one.source
)
def test_every_other_built_in_model_captions(light, model):
    (light.folder / "layout.json").write_text(json.dumps([{"label": "cat", "box": [0.1, 0.1, 0.8, 0.8]}]))
    command = ["describe", "layout.json"] if model.config.needs_layout else ["caption", CAT]
    assert " cat" in light.run(*command, "--model", model.source)


def test_it_takes_words(light, captioner):
    assert captioner.caption(CAT, words=["tabby"]).caption in light.run("caption", CAT, "--words", "tabby")


def test_search_needs_its_own_extra_and_no_torch(light, monkeypatch):
    light.add("--target", light.folder / "search", f"{light.wheel}[search]")
    assert not (light.folder / "search/torch").exists()
    monkeypatch.setitem(light.env, "PYTHONPATH", str(light.folder / "search"))
    light.run("index", COFFEE, CAT, "--store", "photos")
    assert CAT.name in light.run("search", "a cat", "--store", "photos").splitlines()[0]


def test_it_serves_and_talks_to_kafka(light, stream, captioner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(light.python))
        server = Server(*stream.options, env=light.env)
    with server, Client(server.grpc) as client:
        assert client.caption(CAT).caption == captioner.caption(CAT).caption
        stream.send_photos(2)
        stream.check_photos(2, captioner)


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("gpu", ["caption", CAT, "--device", "cuda"]),
        ("gpu", ["caption", CAT, "--detector", "facebook/detr-resnet-50"]),
        ("yolo", ["caption", CAT, "--detector", "yolo.pt"]),
        ("vlm", ["caption", CAT, "--decoder", "HuggingFaceTB/SmolVLM-256M-Instruct"]),
        ("search", ["index", CAT, "--store", "store"]),
        ("search", ["search", "a cat", "--store", "."]),
        ("s3", ["caption", "s3://photos/"]),
        ("ray", ["serve", "--ray"]),
        ("train", ["train", "--images", ".", "--output", "model"]),
    ],
)
def test_a_feature_names_its_missing_extra(light, extra, command):
    (light.folder / "yolo.pt").touch()
    assert f"pip install '.[{extra}]'" in light.run(*command, status=2)
