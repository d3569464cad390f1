"""The members of tar shards and zip files, read where they lie. No member's name is ever used as a path."""

import contextlib
import gzip
import tarfile
import zipfile
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, BinaryIO, cast

from ekphra.datasets.entry import Entry, Place
from ekphra.datasets.files import Cursor, File, as_image_error
from ekphra.datasets.samples import MAX_TEXT_BYTES, Member, Note, is_note, sample_key
from ekphra.images.limits import check_length
from ekphra.images.paths import OnSkip, has_image_suffix, is_hidden_path
from ekphra.schema.errors import ErrorCode, ImageError

GZIP_BLOCK = 2**20
CUT_OFF = "the archive is cut off here, and whatever followed is lost"


def tar_members(file: File, on_skip: OnSkip) -> Iterator[Member]:
    """Only headers and texts are read. After a damaged header, it goes on from the next sound one."""
    with file.open() as raw:
        compressed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream, end = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if compressed else raw, 0
        try:
            archive = _Tar(fileobj=stream)
            while True:
                header = archive.next()
                archive.members.clear()  # type: ignore[attr-defined]
                if archive.skipped:
                    archive.skipped = False
                    yield "", file.failure(f"byte {end}", "the archive has a damaged header here, so a member is lost")
                if not header:
                    break
                end = archive.offset
                if not header.isdir() and not is_hidden_path(header.name):
                    yield from _tar_member(file, stream, header, compressed, on_skip)
            if not archive.closed_properly:
                yield "", file.failure("end", CUT_OFF)
        except Exception as error:  # as a member, so that the sample before it isn't lost
            if not end:
                raise
            failure = as_image_error(error, "the rest of the archive")
            cut_off = isinstance(error, tarfile.TarError | EOFError)
            yield "", file.failure("end", CUT_OFF if cut_off else failure.message, failure.code)


def zip_members(file: File, on_skip: OnSkip) -> Iterator[Member]:
    named = [(_zip_name(info), index, info) for index, info in enumerate(_open_zip(file).infolist())]
    # In an object store, images are taken in the order that they lie in, as each request brings their neighbours.
    places = {sample_key(name): info.header_offset for name, _, info in named if file.remote and has_image_suffix(name)}
    for name, index, info in sorted(named, key=lambda one: (places.get(sample_key(one[0]), 0), one[0])):
        if name.endswith("/") or is_hidden_path(name):
            continue
        if has_image_suffix(name):
            stamp = f"{info.CRC}:{info.file_size}"
            yield name, Entry(file.id_of(name), Place(file.origin, name), stamp, partial(_read_zipped, file, index))
        elif is_note(name, info.file_size):
            yield name, Note(partial(_read_zipped, file, index))
        else:
            on_skip(file.id_of(name))


class _Header(tarfile.TarInfo):
    """Notes what `TarFile` passes over in silence."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            header = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.closed_properly = True
            raise
        except (tarfile.InvalidHeaderError, tarfile.SubsequentHeaderError) as error:  # type: ignore[attr-defined]
            archive.skipped = True
            raise tarfile.InvalidHeaderError(str(error)) from error  # type: ignore[attr-defined]
        archive.closed_properly = False
        return header

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size < 0 or (self.size > MAX_TEXT_BYTES and self.type in b"LKxXg"):  # such a header is read whole
            raise tarfile.InvalidHeaderError("its size is impossible")  # type: ignore[attr-defined]
        return super()._proc_member(archive)  # type: ignore[misc]


class _Tar(tarfile.TarFile):
    tarinfo, ignore_zeros, encoding = _Header, True, "utf-8"
    skipped = closed_properly = False


def _tar_member(
    file: File, stream: BinaryIO, header: tarfile.TarInfo, compressed: bool, on_skip: OnSkip
) -> Iterator[Member]:
    name, plain = header.name, header.isreg() and not header.issparse()
    if has_image_suffix(name) and plain:
        load = partial(_read_tarred, file, header.offset_data, header.size, compressed)
        yield name, Entry(file.id_of(name), Place(file.origin, name), file.stamp, load)
    elif has_image_suffix(name):
        yield name, file.failure(name, "the member is a link, and holds no image", ErrorCode.UNSUPPORTED_FORMAT)
    elif plain and is_note(name, header.size):
        if len(text := stream.read(header.size)) == header.size:
            yield name, Note(lambda: text)
    else:
        on_skip(file.id_of(name))


def _read_tarred(file: File, start: int, length: int, compressed: bool) -> bytes:
    check_length(length)
    try:
        if compressed:
            blocks, (first, skip) = _unzipped(file), divmod(start, GZIP_BLOCK)
            parts = [blocks[index] for index in range(first, (start + length - 1) // GZIP_BLOCK + 1)]
            data = b"".join(parts)[skip : skip + length] if len(parts) > 1 else parts[0][skip : skip + length]
        else:
            data = file.read(start, length)
    except OSError as error:
        raise as_image_error(error, "the archive") from error
    if len(data) < length:
        raise ImageError(ErrorCode.CORRUPT_IMAGE, "the file is cut off before the image's end")
    return data


@lru_cache(maxsize=2)
def _unzipped(file: File) -> Cursor[bytes]:
    def blocks() -> Iterator[bytes]:
        with file.open() as raw, gzip.GzipFile(fileobj=raw) as stream:
            block = bytearray()
            try:
                while part := stream.read1(GZIP_BLOCK - len(block)):
                    block += part
                    if len(block) == GZIP_BLOCK:
                        yield bytes(block)
                        block.clear()
            except ImageError:
                raise
            except Exception:  # what came before the damage is sound
                yield bytes(block)
                raise
            yield bytes(block)

    return Cursor(blocks)


class _Zip(zipfile.ZipFile):
    def __init__(self, file: File) -> None:
        with contextlib.ExitStack() as opened:
            super().__init__(opened.enter_context(file.open()))
            self._opened = opened.pop_all()

    def __del__(self) -> None:
        if hasattr(self, "_opened"):
            self._opened.close()


_open_zip = lru_cache(maxsize=2)(_Zip)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 without saying so, and PowerShell writes backslashes."""
    name = info.filename
    if not info.flag_bits & 0x800:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _read_zipped(file: File, index: int) -> bytes:
    try:
        archive = _open_zip(file)
        info = archive.filelist[index]
        check_length(info.file_size)
        if info.flag_bits & 1:
            raise ImageError(ErrorCode.FORBIDDEN, "the member needs a password")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile can't bound the others
            raise ImageError(ErrorCode.UNSUPPORTED_FORMAT, "the member's compression isn't zip's usual one, deflate")
        with archive.open(info) as member:
            return member.read(info.file_size)
    except Exception as error:
        raise as_image_error(error, "the member") from error
