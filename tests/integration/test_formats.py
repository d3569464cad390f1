"""Model folders as earlier releases wrote them, taken from the repository's history."""

import hashlib
import subprocess

import pytest

from ekphra import Captioner
from ekphra.models.model import CONFIG, VOCABULARY, WEIGHTS, Model
from ekphra.schema.words import split_words
from tests.support.common import CAT, REPOSITORY, program

RELEASES = {1: "901e35a:default", 2: "8d113af:classic", 3: "7c4c592:default", 4: "83a4984:fast"}


def released(form, folder):
    commit, name = RELEASES[form].split(":")
    for file in (CONFIG, VOCABULARY, WEIGHTS):
        command = [program("git"), "show", f"{commit}:shared/ekphra/builtin/{name}/{file}"]
        if (shown := subprocess.run(command, cwd=REPOSITORY, capture_output=True)).returncode:
            pytest.skip("it needs the repository's history")
        (folder / file).write_bytes(shown.stdout)
    assert f'"format": {form}' in (folder / CONFIG).read_text()
    return folder


@pytest.mark.parametrize("form", RELEASES)
def test_a_folder_of_each_released_format_captions_and_keeps_its_id(form, tmp_path):
    folder = released(form, tmp_path)
    result = Captioner(folder, device="cpu-fp32").caption(CAT)
    assert "cat" in split_words(result.caption) and result.objects[0].label == "cat"
    stored = b"".join((folder / file).read_bytes() for file in (WEIGHTS, VOCABULARY, CONFIG))
    assert result.model.endswith(f"@{hashlib.sha256(stored).hexdigest()[:12]}")


def test_a_migrated_model_is_saved_in_the_current_format(tmp_path):
    model = Model.load(released(3, tmp_path))
    model.save(tmp_path / "new")
    again = Model.load(tmp_path / "new")
    assert again.config.reranker and (again.config, again.weights) == (model.config, model.weights)
