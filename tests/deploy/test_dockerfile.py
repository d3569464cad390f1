"""Follows the Dockerfile's steps with no container engine: a folder stands for /opt/ekphra, and a venv for the base."""

import os
import re
import shutil
import subprocess
import venv
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from ekphra.system.files import cache_folder
from tests.support.common import CAT, REPOSITORY

DOCKERFILE = (REPOSITORY / "docker/Dockerfile").read_text()
SETTINGS = (
    "PIP_",
    "UV_",
    "SSL_",
    "REQUESTS_",
    "HF_HUB_",
    "HTTP",
    "NO_PROXY",
    "XDG_",
)  # how this machine reaches packages


@dataclass
class Image:
    files: Path
    env: dict
    folder: str = ""
    settings: dict = field(default_factory=dict)


def link(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, symlinks=True, copy_function=os.link)


class Builder:
    def __init__(self, folder):
        self.folder, self.root, self.built = folder, folder / "ekphra", {}
        venv.create(folder / "python", with_pip=True, symlinks=True)
        text = DOCKERFILE.replace("/opt/ekphra", str(self.root))
        self.stages = {
            name: (parent, body)
            for parent, name, body in re.findall(r"FROM (\S+) AS (\S+)\n(.*?)(?=\nFROM|\Z)", text, re.S)
        }
        env = {name: value for name, value in os.environ.items() if name.upper().startswith(SETTINGS)}
        env |= {"PATH": f"{folder}/python/bin:/usr/bin:/bin", "HOME": str(Path.home())}
        self.built["python:3.11-slim"] = Image(folder / "empty", env)
        # Downloads and exports come from this machine's caches, to save minutes.
        (folder / "empty/hub").mkdir(parents=True)
        self.cached = {"HF_HUB_CACHE": HF_HUB_CACHE, "UV_COMPILE_BYTECODE": "0"}

    def build(self, name):
        if name not in self.built:
            parent, body = self.stages[name]
            base = self.build(parent)
            for other in re.findall(r"--from=(\S+)", body):
                self.build(other)
            image = Image(self.folder / name, dict(base.env), base.folder, dict(base.settings))
            link(base.files, self.root)
            for instruction, rest in re.findall(r"^([A-Z]+) (.*)", body, re.M):
                self.follow(image, instruction, rest)
            self.root.rename(image.files)
            self.built[name] = image
        return self.built[name]

    def follow(self, image, instruction, rest):
        if instruction in ("ENV", "ARG"):
            image.env |= {key: Template(value).substitute(image.env) for key, value in re.findall(r"(\w+)=(\S+)", rest)}
        elif instruction == "WORKDIR":
            Path(rest).mkdir(exist_ok=True)
            image.folder = rest
        elif instruction == "RUN":
            if rest.startswith("ekphra prepare $"):
                shutil.copytree(
                    cache_folder("graphs"), self.root / "cache/graphs", ignore=shutil.ignore_patterns("tmp*")
                )
            subprocess.run(rest, shell=True, cwd=image.folder or None, env=image.env | self.cached, check=True)
        elif instruction == "COPY" and rest.startswith("--from="):
            stage, source, target = rest.removeprefix("--from=").split()
            link(self.built[stage].files / Path(source).relative_to(self.root), target)
        elif instruction == "COPY":
            *sources, target = rest.split()
            for source in sources:
                assert f"!{source}\n" in (REPOSITORY / "docker/Dockerfile.dockerignore").read_text()
                copy = shutil.copytree if (REPOSITORY / source).is_dir() else shutil.copy
                copy(REPOSITORY / source, Path(image.folder, target))
        else:
            image.settings[instruction] = rest

    def run(self, name, *command):
        image = self.build(name)
        assert image.settings["USER"] == "10001:10001"
        self.root.symlink_to(image.files)
        try:
            return subprocess.check_output(command, cwd=image.folder, env=image.env, text=True)
        finally:
            self.root.unlink()


@pytest.fixture(scope="module")
def builder(captioner, tmp_path_factory):
    yield Builder(folder := tmp_path_factory.mktemp("docker"))
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("target", "extras"),
    [("cpu", ""), ("ray", "ray"), ("cuda", "ray torch"), ("yolo", "ray torch ultralytics")],
)
def test_each_image_captions_offline_and_holds_only_its_own_extras(builder, captioner, target, extras):
    assert captioner.caption(CAT).caption in builder.run(target, "ekphra", "caption", "--device", "cpu", CAT)
    script = "from importlib.util import find_spec; print(*filter(find_spec, ['ray', 'torch', 'ultralytics']))"
    assert builder.run(target, "python", "-c", script).strip() == extras


def test_the_ray_image_can_load_the_serve_application_and_keeps_ray_quiet(builder):
    builder.run("ray", "python", "-c", "import ekphra_services.ray.gateway")
    assert builder.run("ray", "sh", "-c", "cat ~/ray_bootstrap_config.yaml; echo $RAY_USAGE_STATS_ENABLED") == "{}\n0\n"
