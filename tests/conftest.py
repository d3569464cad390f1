import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
from hypothesis import settings
from PIL import Image

import ekphra

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parent.parent
PHOTOS = Path(skimage.data.data_dir)
CAT, COFFEE, ASTRONAUT, MOTORCYCLE = (
    PHOTOS / name for name in ("chelsea.png", "coffee.png", "astronaut.png", "motorcycle_left.png")
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    folder = REPOSITORY.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the research data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def sample(shared):
    return shared / "data/sample"


@pytest.fixture(scope="session")
def captioner():
    return ekphra.Captioner(device="cpu")


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def photo(path=CAT):
    with Image.open(path) as image:
        return image.convert("RGB")


def command(*arguments):
    return [sys.executable, "-m", "ekphra_services", *map(str, arguments)]


def run(*arguments, status=0, stdin=b"", **options):
    done = subprocess.run(command(*arguments), input=stdin, capture_output=True, timeout=600, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
