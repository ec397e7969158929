import errno
import tempfile

import pytest
import triton

import cudnn_compat as cudnn
from hipdnn_core.engines.gpu.backend import binaries, compiler
from tests.cudnn_compat.face_graphs import new_graph


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives a kernel's code, each time with our caches empty and with the same cache of Triton's."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))

    def code(arch="gfx942"):
        monkeypatch.setenv("HIPDNN_CACHE_DIR", tempfile.mkdtemp(dir=tmp_path))
        binaries.binary_of.cache_clear()
        graph = new_graph(device_property=cudnn.create_device_properties(arch))
        graph.relu(graph.tensor([8]), upper_clip=17.5).set_output(True)
        graph.build()
        return graph._program.executable().plan.binaries[0].code

    return code


@pytest.mark.parametrize(
    ("arch", "pattern", "kept"),
    [("gfx942", "*.hsaco", 0), ("gfx942", "*.hsaco", -64), ("gfx942", "*.json", 0), ("sm_90", "*.cubin", 200)],
)
def test_a_damaged_file_in_tritons_cache_is_compiled_again(build, tmp_path, arch, pattern, kept):
    whole, files = build(arch), list((tmp_path / "triton").rglob(pattern))
    for file in files:
        file.write_bytes(file.read_bytes()[:kept])
    assert files and build(arch) == whole


def full(*arguments, **keywords):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_is_not_an_unsupported_graph(build, monkeypatch):
    monkeypatch.setattr(triton.runtime.cache.FileCacheManager, "put", full)
    with pytest.raises(OSError, match="No space left") as raised:
        build()
    assert raised.value.errno == errno.ENOSPC and not isinstance(raised.value, cudnn.cudnnGraphNotSupportedError)


def test_nor_is_it_where_the_linker_notices_first(build, monkeypatch):
    def link(*arguments):
        raise RuntimeError("LLD failed")

    monkeypatch.setattr(triton._C.libtriton.amd, "link_hsaco", link)
    with pytest.raises(cudnn.cudnnGraphNotSupportedError, match="LLD failed"):
        build()
    monkeypatch.setattr(compiler, "TemporaryFile", full)
    with pytest.raises(OSError, match="No space left"):
        build()
