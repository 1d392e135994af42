import os

import pytest

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.photos.store import PhotoStore
from dishstream.settings import Settings


@pytest.fixture(params=["directory", "object store"])
def store(request, tmp_path):
    location = str(tmp_path / "store") if request.param == "directory" else f"memory://{tmp_path.name}/store"
    return PhotoStore(Settings(photo_store=location))


def get_rejection(store, reference):
    with pytest.raises(RecordRejectedError) as error_info:
        store.read(reference)
    return error_info.value.reason, error_info.value.retryable


def test_store_is_content_addressed(store):
    reference = store.put(b"one")
    assert store.put(b"one") == reference != store.put(b"two")
    assert store.read(reference) == b"one"


def test_missing_photo_is_retryable(store):
    assert get_rejection(store, "later.jpg") == ("photo_missing", True)


def test_rejects_reference_outside_store(store, tmp_path):
    secret = tmp_path / "secret"
    secret.write_bytes(b"secret")
    for reference in ("../secret", "a/../../secret", str(secret), f"file://{secret}", "a\x00b"):
        assert get_rejection(store, reference) == ("photo_forbidden", False)


def test_follows_symlink_only_within_store(tmp_path):
    root = tmp_path / "store"
    store = PhotoStore(Settings(photo_store=str(root)))
    (tmp_path / "secret").write_bytes(b"secret")
    reference = store.put(b"photo")
    (root / "internal").symlink_to(root / reference)
    (root / "external").symlink_to(tmp_path)
    assert store.read("internal") == b"photo"
    assert get_rejection(store, "external/secret") == ("photo_forbidden", False)


def test_rejects_fifo_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert get_rejection(PhotoStore(Settings(photo_store=str(tmp_path))), "pipe") == (
        "photo_unreadable",
        False,
    )


def test_rejects_oversized_photo_on_write_and_read(store, monkeypatch):
    reference = store.put(bytes(2000))
    monkeypatch.setattr(limits, "MAX_PHOTO_BYTES", 1000)
    assert get_rejection(store, reference) == ("too_large", False)
    with pytest.raises(RecordRejectedError, match="maximum size"):
        store.put(bytes(2000))
