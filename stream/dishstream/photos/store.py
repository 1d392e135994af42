"""The photo store: a directory or an object store. References are confined to its root."""

import hashlib
import os
import socket
import tempfile
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dishstream import limits
from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.photos.fetch import Fetcher, Resolver, create_too_large_error, is_url, read_with_size_limit
from dishstream.photos.local import convert_store_error, create_forbidden_path_error, read_stored_photo
from dishstream.settings import Settings


class PhotoStore:
    """Thread-safe."""

    def __init__(self, settings: Settings, resolve: Resolver = socket.getaddrinfo) -> None:
        try:
            filesystem, root = fsspec.url_to_fs(settings.photo_store_url)
        except (ImportError, ValueError) as error:
            raise DishstreamError(f"DISHSTREAM_PHOTO_STORE cannot be opened: {error}") from error
        # The store's directory, or None for an object store.
        self.local_root: str | None = root if isinstance(filesystem, LocalFileSystem) else None
        self._backend = (
            _LocalBackend(Path(root)) if self.local_root else _ObjectStoreBackend(filesystem, root)
        )
        self._fetcher = Fetcher(settings.photo_hosts, settings.photo_timeout_seconds, resolve)

    def put(self, data: bytes) -> str:
        """Store a photo durably under its content hash, and return its reference."""
        if len(data) > limits.MAX_PHOTO_BYTES:
            raise create_too_large_error()
        digest = hashlib.sha256(data).hexdigest()
        reference = f"{digest[:2]}/{digest}"
        try:
            self._backend.write(reference, data)
        except OSError as error:
            raise ServiceUnavailableError(f"the photo store cannot be written: {error}") from error
        return reference

    def read(self, reference: str) -> bytes:
        """Return the bytes at a path in the store or an http(s) URL. Raises `RecordRejectedError`."""
        if is_url(reference):
            return self._fetcher.get(reference)
        return self._backend.read(reference)


class _LocalBackend:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, reference: str) -> bytes:
        return read_stored_photo(str(self._root), reference)

    def write(self, reference: str, data: bytes) -> None:
        path = self._root / reference
        if path.exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        directory_fd = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)


class _ObjectStoreBackend:
    def __init__(self, filesystem: fsspec.AbstractFileSystem, root: str) -> None:
        self._filesystem = filesystem
        self._root = root.rstrip("/")

    def read(self, reference: str) -> bytes:
        path = PurePosixPath(reference)
        # Some stores decode percent escapes or treat a backslash as a slash, so those can also encode `..`.
        has_forbidden_text = any(text in reference.lower() for text in ("://", "\x00", "\\", "%2e"))
        if path.is_absolute() or ".." in path.parts or has_forbidden_text:
            raise create_forbidden_path_error()
        try:
            with self._filesystem.open(f"{self._root}/{path}", "rb") as file:
                return read_with_size_limit(file)
        except RecordRejectedError:
            raise
        except Exception as error:  # each object store client raises its own exception types
            raise convert_store_error(reference, error) from error

    def write(self, reference: str, data: bytes) -> None:
        path = f"{self._root}/{reference}"
        if not self._filesystem.exists(path):
            self._filesystem.pipe_file(path, data)
