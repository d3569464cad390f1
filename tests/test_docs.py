import re
import shutil

from conftest import CAT, REPOSITORY


def test_the_python_page_runs(tmp_path, monkeypatch, capsys, server):
    (tmp_path / "photos").mkdir()
    shutil.copy(CAT, tmp_path / "photos/cat.png")
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs/python.md").read_text().replace("127.0.0.1:50051", server.grpc)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "sku-1 {'shop': 'north'}" in capsys.readouterr().out
