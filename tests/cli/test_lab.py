import pytest

from conv_explorer.cli import lab, main
from tests.support import ROOT


def test_the_notebooks_are_copied_but_never_over_a_users_edits(tmp_path, capsys):
    folder = tmp_path / "mes cahiers é" / "new"
    assert main(["lab", str(folder), "--copy-only"]) == 0
    edited, deleted, *_ = copies = sorted(folder.iterdir())
    assert [path.name for path in copies] == sorted(
        path.name for path in (ROOT / "notebooks").glob("*.ipynb")
    )
    edited.write_text("mine")
    deleted.unlink()
    capsys.readouterr()

    assert main(["lab", str(folder), "--copy-only"]) == 0
    assert edited.read_text() == "mine"
    assert deleted.read_bytes() == (ROOT / "notebooks" / deleted.name).read_bytes()
    assert capsys.readouterr().out.splitlines() == [f"kept your {edited}", f"copied {deleted}"]


def test_settings_after_two_dashes_go_to_jupyterlab(tmp_path, monkeypatch):
    def stop(_, command):
        raise SystemExit(command)

    monkeypatch.setattr(lab.os, "execv", stop)
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", "")  # which the command sets for the server
    with pytest.raises(SystemExit) as started:
        main(["lab", str(tmp_path), "--no-browser", "--port", "8123", "--", "--ServerApp.ip=127.0.0.1"])
    assert {"--no-browser", "--port=8123", "--ServerApp.ip=127.0.0.1"} < set(started.value.code)


def test_a_file_in_place_of_the_folder_is_named(tmp_path, capsys):
    (tmp_path / "taken").touch()
    with pytest.raises(SystemExit) as stop:
        main(["lab", str(tmp_path / "taken")])
    assert stop.value.code == 2
    assert "cannot copy the notebooks" in capsys.readouterr().err
