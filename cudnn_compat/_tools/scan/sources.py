"""Which files a scan looks at: in folders, wheels and source archives."""

import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath
from typing import IO


class Form(Enum):
    """By a pattern for the end of the file's name."""

    PYTHON = r"\.(py|pyi|pyw|pyx)"
    NOTEBOOK = r"\.ipynb"
    IPYTHON = r"\.ipy"
    CPP = r"\.(c|cc|cpp|cxx|c\+\+|cu|hip|h|hh|hpp|hxx|h\+\+|cuh|inl|ipp|tpp|inc)"
    BINARY = r"\.(so(\.\d+)*|pyd|dll)"
    ZIP = r"\.(whl|zip|egg)"
    TAR = r"\.(tar(\.(gz|bz2|xz))?|tgz)"
    SCRIPT = r"^[^.]+"
    """Python, if its first line says so."""


READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)
_FORMS = re.compile("|".join(f"(?P<{form.name}>{form.value}$)" for form in Form), re.IGNORECASE)
_LARGEST_SOURCE = 512 << 20
_DEEPEST_ARCHIVE = 3


@dataclass(frozen=True)
class Source:
    path: PurePath
    """A member of an archive has the archive's path, followed by its own."""
    form: Form
    open: Callable[[], IO[bytes]]
    depth: int = 0

    def read(self) -> bytes:
        with self.open() as file:
            data = file.read(_LARGEST_SOURCE + 1)
        if len(data) > _LARGEST_SOURCE:
            raise ValueError(f"it is larger than {_LARGEST_SOURCE >> 20} MiB")
        return data


@dataclass
class Search:
    """Hidden folders and virtual environments are passed over, unless they are named."""

    excluded: Sequence[str] = ()
    """Globs for a name, or for the end of a path."""
    passed_over: list[Path] = field(default_factory=list)
    errors: list[OSError] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)

    def sources(self, paths: Iterable[Path]) -> Iterator[Source]:
        for path in paths:
            if os.path.isdir(path):
                found: Iterable[tuple[Path, Form]] = self._files_under(path)
            else:  # what the user names is read, whatever it is called
                form = form_of(path.name)
                found = [(path, Form.PYTHON if form in (None, Form.SCRIPT) else form)]
            yield from (Source(file, form, partial(_open, file)) for file, form in found if self._is_new(file))

    def members(self, archive: Source) -> Iterator[Source]:
        """Each must be read before the next is asked for. Nothing is extracted to disk."""
        if archive.depth >= _DEEPEST_ARCHIVE:
            raise ValueError("it lies within too many archives")
        with io.BytesIO(archive.read()) if archive.depth else archive.open() as file:
            for name, opener in _zip_members(file) if archive.form is Form.ZIP else _tar_members(file):
                inner = PurePath(name.lstrip("/"))
                if (form := form_of(inner.name)) and not any(map(self._is_excluded, (inner, *inner.parents))):
                    yield Source(archive.path / inner, form, opener, archive.depth + 1)

    def _files_under(self, top: Path) -> Iterator[tuple[Path, Form]]:
        self._is_new(top)
        for folder, folders, names in os.walk(top, onerror=self.errors.append, followlinks=True):
            folders[:] = [name for name in sorted(folders) if self._should_enter(Path(folder, name))]
            for name in sorted(names):
                path, form = Path(folder, name), form_of(name)
                if form and not self._is_excluded(path) and (form is not Form.SCRIPT or path.is_file()):
                    yield path, form

    def _should_enter(self, folder: Path) -> bool:
        if self._is_excluded(folder):
            return False
        if folder.name.startswith(".") or os.path.exists(folder / "pyvenv.cfg"):
            self.passed_over.append(folder)
            return False
        return self._is_new(folder)

    def _is_excluded(self, path: PurePath) -> bool:
        patterns = map(os.path.normpath, self.excluded)
        return any(fnmatchcase(os.path.abspath(path), os.path.join("*", pattern)) for pattern in patterns)

    def _is_new(self, path: Path) -> bool:
        real = os.path.realpath(path)
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new


def form_of(name: str) -> Form | None:
    match = _FORMS.search(name)
    return Form[str(match.lastgroup)] if match else None


def _open(path: Path) -> IO[bytes]:
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise ValueError("it is not a regular file")
    return path.open("rb")


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, Callable[[], IO[bytes]]]]:
    with zipfile.ZipFile(file) as archive:
        yield from ((each.filename, partial(archive.open, each)) for each in archive.infolist() if not each.is_dir())


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, Callable[[], IO[bytes]]]]:
    with tarfile.open(fileobj=file) as archive:
        yield from ((each.name, partial(tarfile.ExFileObject, archive, each)) for each in archive if each.isfile())
