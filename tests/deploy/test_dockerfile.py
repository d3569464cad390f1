"""No container engine is at hand, so the Dockerfile is linted. test_light_install.py runs the install that it makes."""

import re
import subprocess
import sys
from pathlib import Path

from ekphra.system.extras import MODULES
from tests.support.common import REPOSITORY

DOCKERFILE = REPOSITORY / "docker/Dockerfile"


def test_hadolint_finds_nothing():
    done = subprocess.run([Path(sys.executable).with_name("hadolint"), DOCKERFILE], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_files_and_extras_that_it_names_exist():
    text, admitted = DOCKERFILE.read_text(), DOCKERFILE.with_suffix(".dockerignore").read_text().split()
    sources = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.MULTILINE)).split()
    assert sources and all((REPOSITORY / source).exists() and f"!{source}" in admitted for source in sources)
    assert {"ray", "all"} <= set(",".join(re.findall(r'"\.\[(.*)\]"', text)).split(",")) <= {*MODULES, "all"}
