import csv
import io
import json
import os
import pty
import shutil
import signal
import subprocess
import termios
import time

import pyarrow.parquet as pq
import pytest

from ekphra.system.files import cache_folder
from tests.support.common import CAT, COFFEE, command, encoded, photo, run

pytestmark = pytest.mark.usefixtures("captioner")  # builds the cached graphs


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "photos"
    (folder / "trip").mkdir(parents=True)
    shutil.copy(CAT, folder / "cat.png")
    shutil.copy(COFFEE, folder / "trip/café.PNG")
    (folder / "cut.jpg").write_bytes(encoded(photo(), "JPEG")[:3000])
    (folder / "notes.md").write_text("Not an image")
    return folder


@pytest.fixture
def many(tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(40):
        (tmp_path / f"many/{number:02}.png").symlink_to(CAT)
    return tmp_path / "many"


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.usefixtures("folder")
def test_a_bad_file_fails_alone_and_sets_the_exit_status():
    done = run("caption", "photos", "--json", status=1)
    cat, cut, coffee = lines(done.stdout)
    assert [cat["id"], cut["id"], coffee["id"]] == ["photos/cat.png", "photos/cut.jpg", "photos/trip/café.PNG"]
    assert "cat" in cat["caption"] and "coffee" in coffee["caption"]
    assert cut["error"]["code"] == "corrupt_image"
    assert "photos/cut.jpg: the image is damaged" in done.stderr
    assert "2 captioned, 1 failed, 1 other files left out" in done.stderr


def test_standard_input_and_text_output_match_the_library(captioner):
    done = run("caption", "-", "--device", "cpu", "--n-best", 2, stdin=COFFEE.read_bytes())
    captions = [candidate.caption for candidate in captioner.caption(COFFEE, n_best=2).candidates]
    assert done.stdout.rstrip("\n").split("\t")[:3] == ["-", *captions]


def test_csv_goes_to_standard_output():
    (row,) = csv.DictReader(io.StringIO(run("caption", CAT, "--format", "csv").stdout))
    assert json.loads(row["objects"])[0]["label"] == "cat"


def test_failures_are_remembered_and_retried_alone(folder):
    run("caption", "photos", "-o", "out/all.parquet", status=1)
    assert "1 failed earlier" in run("caption", "photos", "-o", "out/all.parquet", status=1).stderr
    shutil.copy(COFFEE, folder / "cut.jpg")
    assert "2 already done, 1 captioned" in run("caption", "photos", "-o", "out/all.parquet", "--retry-failed").stderr
    assert pq.read_table("out/all.parquet")["error"].to_pylist() == [None] * 3


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_stopped_run_resumes_with_each_image_once(many, tmp_path, stop, status):
    output = tmp_path / "out.jsonl"
    with subprocess.Popen(command("caption", many, "-o", output, "--threads", 1, "--device", "cpu")) as first:
        while first.poll() is None and not (output.exists() and output.read_text().count("\n") > 2):
            time.sleep(0.01)
        first.send_signal(stop)
    assert first.returncode == status
    assert "already done" in run("caption", many, "-o", output).stderr
    assert [result["id"] for result in lines(output.read_text())] == sorted(map(str, many.iterdir()))


def test_sidecars_are_written_but_never_replaced_unasked(folder):
    (folder / "cat.txt").write_text("Mine")
    run("caption", "photos", "--sidecar", status=1)
    assert (folder / "cat.txt").read_text() == "Mine"
    assert "coffee" in (folder / "trip/café.txt").read_text()
    assert not (folder / "cut.txt").exists()


def test_a_terminal_shows_progress(many):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command("caption", many, "--threads", 1), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"/40 [" in os.read(screen, 2**16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([CAT, "--beam", 0], "beam"),
        ([CAT, "--model", "nope"], "not a built-in model"),
        ([CAT, "--format", "parquet"], "--output"),
        (["-", "--sidecar"], "--sidecar"),
        (["."], "no images in ."),
    ],
)
def test_a_mistake_gets_one_clear_message(tmp_path, arguments, message):
    assert message in run("caption", *arguments, status=2, cwd=tmp_path).stderr


def test_help_loads_no_numerical_library():
    done = run("caption", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--retry-failed" in done.stdout
    assert "click" in done.stderr and "numpy" not in done.stderr


@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
def test_captioning_opens_no_connection_and_leaves_no_telemetry(tmp_path):
    (home := tmp_path / "home").mkdir()
    trace = ["strace", "-f", "-e", "trace=connect,sendto,sendmmsg", "-o", tmp_path / "calls"]
    environment = {"PATH": os.environ["PATH"], "HOME": home, "EKPHRA_CACHE": cache_folder()}
    subprocess.run([*trace, *command("caption", CAT, "--device", "cpu")], check=True, env=environment)
    assert "AF_INET" not in (tmp_path / "calls").read_text()
    assert list(home.iterdir()) == []
