import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cudnn_compat._tools.cli import main
from hipdnn_core import GraphError
from hipdnn_core.runtime import disk_cache


@pytest.mark.parametrize(("variable", "folder"), [("HIPDNN_CACHE_DIR", "k"), ("XDG_CACHE_HOME", "k/cudnn-compat")])
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, variable, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HIPDNN_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, "~/k")
    assert disk_cache.write("kernels", "key", b"code")
    assert (tmp_path / "home" / folder / "kernels" / "key").exists()
    assert not (tmp_path / "~").exists()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    return tmp_path


def store(name, kind="kernels", target="gfx942", age=0):
    key = disk_cache.key_for(target, name)
    assert disk_cache.write(kind, key, bytes(100_000))
    os.utime(disk_cache.folder() / kind / key, (time.time() - age,) * 2)
    return key


def test_what_was_used_longest_ago_makes_room_but_never_a_winner_of_tuning(folder, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_LIMIT_MB", "0.35")
    tuned, oldest, old, young = store("t", "tuned", age=99), store("a", age=30), store("b", age=20), store("c", age=10)
    assert disk_cache.read("kernels", oldest)
    newest = store("d")
    assert {entry.path.name for entry in disk_cache.entries()} == {tuned, oldest, young, newest}
    assert disk_cache.read("kernels", old) is None


def test_a_partial_file_goes_once_its_writer_must_be_dead(folder):
    key = store("a")
    abandoned, in_progress = (folder / "kernels" / f"{key}.{digit * 32}.partial" for digit in "01")
    abandoned.touch(), in_progress.touch()
    os.utime(abandoned, (time.time() - 7200,) * 2)
    store("b")
    assert (abandoned.exists(), in_progress.exists()) == (False, True)


def test_a_bad_limit_is_named(folder, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_LIMIT_MB", "2G")
    with pytest.raises(GraphError, match="HIPDNN_CACHE_LIMIT_MB is '2G'"):
        store("a")


def test_writers_that_evict_one_another_read_whole_entries_or_none(folder, monkeypatch):
    def churn(seed):
        for number in range(seed, seed + 60):
            key, data = disk_cache.key_for("gfx942", number % 9), bytes([number % 9]) * 50_000
            assert disk_cache.write("kernels", key, data)
            assert disk_cache.read("kernels", key) in (data, None)

    monkeypatch.setenv("HIPDNN_CACHE_LIMIT_MB", "0.2")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    assert sum(entry.size for entry in disk_cache.entries()) <= 200_000


def test_the_command_shows_each_target_and_clears_only_our_files(folder, capsys):
    store("a"), store("b"), store("c", "tuned"), store("d", target="sm_90")
    (own := folder / "kernels" / "attention.py").write_text("someone's work")
    assert main(["cache"]) == main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"{folder}: 0.40 MB of at most 2048.00 MB",
        "  gfx942    2 kernel(s), 1 tuned graph(s), 0.30 MB",
        "  sm_90     1 kernel(s), 0 tuned graph(s), 0.10 MB",
        f"Removed 4 file(s), 0.40 MB, from {folder}",
    ]
    assert [path for path in folder.rglob("*") if path.is_file()] == [own]


def test_a_cache_on_a_read_only_file_system_is_read_in_silence(folder, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    key = store("a")
    monkeypatch.setattr(os, "utime", refuse)
    assert disk_cache.read("kernels", key) == bytes(100_000) and not caplog.messages
