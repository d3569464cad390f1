"""What the base install says of the parts that it lacks."""

import sys
import tomllib

import pytest

from ekphra import Embedder, runtimes
from ekphra.system.extras import MODULES, MissingExtraError, has_extra
from tests.support.common import REPOSITORY


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def test_every_extra_that_a_message_names_can_be_installed_and_is_then_seen():
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert MODULES.keys() == declared.keys() - {"all", "demo", "dev"}
    assert declared["all"] == [f"ekphra[{','.join(sorted(MODULES.keys() - {'yolo'}))}]"]
    assert all(map(has_extra, MODULES))


@pytest.mark.parametrize(
    "feature",
    [lambda: runtimes.select_runtime("cuda"), lambda: runtimes.select_runtime("cpu-fp32"), lambda: Embedder("ds-sje")],
)
def test_what_runs_on_torch_names_its_extra(no_torch, feature):
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[gpu\]'"):
        feature()


def test_a_machine_with_an_unused_gpu_is_told_once(no_torch, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("EKPHRA_CACHE", str(tmp_path))
    monkeypatch.setattr(runtimes, "has_nvidia_driver", lambda: True)
    assert runtimes.select_runtime("cpu").device == "cpu" and not caplog.text
    for _ in range(2):
        runtimes._tell_of_unused_gpu.cache_clear()  # as in a new process
        assert runtimes.select_runtime("auto").device == "cpu"
    assert caplog.text.count("'.[gpu]'") == 1
