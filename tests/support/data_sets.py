"""Writing small data sets, and reading them back."""

import io
import tarfile
import zipfile

from ekphra_services.inputs.listing import list_entries, load_entries


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def read(*paths, **choices):
    """Each entry's id, its bytes or its error's code, and its metadata."""
    loaded = load_entries(list_entries(list(map(str, paths)), **choices))
    return [(one.entry.id, getattr(one.image, "code", one.image), one.entry.metadata) for one in loaded]


def ids(*paths, **choices):
    return [entry.id for entry in list_entries(list(map(str, paths)), **choices)]
