import re
import shutil

from conftest import CAT, REPOSITORY


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "photos").mkdir()
    shutil.copy(CAT, tmp_path / "photos/cat.png")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL)), {})
    assert "sku-1 {'shop': 'north'}" in capsys.readouterr().out
