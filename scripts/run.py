"""Sets up .venv with nothing but Python, then runs a task in it.

python3 scripts/run.py demo [OPTIONS]           caption a few free photos, with the base install
python3 scripts/run.py test [KIND] [OPTIONS]    run the tests: all, or unit, integration or deploy
python3 scripts/run.py kafka [PORT]             start a Kafka broker on loopback
python3 scripts/run.py lint                     ruff, mypy and import-linter
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
KINDS = ("unit", "integration", "deploy")
PHOTOS = ["chelsea.png", "coffee.png", "motorcycle_left.png", "camera.png"]


def run(program: str, *arguments: str, folder: Path = ROOT) -> None:
    if status := subprocess.run([PROGRAMS / program, *arguments], cwd=folder).returncode:
        sys.exit(status)


def install(extra: str) -> None:
    """`dev` includes every other extra."""
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = VENV / f"{extra}-{hashlib.sha256(wanted).hexdigest()[:12]}.installed"
    if not (stamp.exists() or stamp.with_name(stamp.name.replace(extra, "dev", 1)).exists()):
        print(f"Installing into {VENV}. This happens once.", file=sys.stderr)
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        pinned = ("pip", "install", "--quiet", "-c", "constraints.txt")
        run("python", "-m", *pinned, "--disable-pip-version-check", "uv")  # several times faster than pip
        run("python", "-m", "uv", *pinned, "--python", str(VENV), "-e", f".[{extra}]")
        stamp.touch()


def demo(*options: str) -> None:
    install("demo")
    run("ekphra", "caption", *PHOTOS, *options, folder=next(VENV.glob("[Ll]ib/**/skimage/data")))


def test(*options: str) -> None:
    install("dev")
    if options and options[0] in KINDS:
        options = (f"tests/{options[0]}", *options[1:])
    run("pytest", "--numprocesses=2", "--dist=loadfile", *options)


def kafka(*port: str) -> None:
    install("demo")
    with contextlib.suppress(KeyboardInterrupt):
        run("python", "-m", "scripts.broker", *port)


def lint() -> None:
    install("dev")
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("lint-imports")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (demo, test, kafka, lint)}
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
