import boto3
import pytest
from moto.server import ThreadedMotoServer

from dishstream.errors import RecordRejectedError
from dishstream.photos.store import PhotoStore
from dishstream.settings import Settings
from harness.servers import HOST


@pytest.fixture
def store(monkeypatch):
    server = ThreadedMotoServer(HOST, 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{server.get_host_and_port()[1]}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    boto3.client("s3").create_bucket(Bucket="kitchen")
    yield PhotoStore(Settings(photo_store="s3://kitchen/photos"))
    server.stop()


def test_s3_store_reads_its_own_photos_and_later_uploads(store):
    assert store.read(store.put(b"first")) == b"first"
    with pytest.raises(RecordRejectedError) as raised:
        store.read("late.jpg")
    assert raised.value.reason == "photo_missing"
    boto3.client("s3").put_object(Bucket="kitchen", Key="photos/late.jpg", Body=b"second")
    assert store.read("late.jpg") == b"second"
