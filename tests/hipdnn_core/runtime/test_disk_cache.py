import pytest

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
