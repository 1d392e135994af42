"""The vision worker, with the real backbone."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dishstream import limits
from dishstream.errors import ServiceUnavailableError
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets
from dishstream.photos.store import PhotoStore
from dishstream.serving.photo_predictor import PhotoPredictor
from dishstream.settings import Settings
from harness.commands import read_topic
from harness.traffic import encode_messages, load_serving_parts, pack_snapshots, train_reference_model


@pytest.fixture(autouse=True, scope="module")
def backbone_weights():
    """Download and convert the backbone first, because that can exceed the fleet's timeout."""
    try:
        PhotoPredictor(Settings()).load_encoders()
    except ServiceUnavailableError as error:
        pytest.skip(str(error))


def generate_png(seed):
    encoded = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(encoded, "PNG")
    return encoded.getvalue()


def generate_photo_records(store, count):
    return [
        {
            "id": str(index),
            "image": store.put(generate_png(index)),
            "labels": {"ingredients": [("rice", "egg")[index % 2]]},
        }
        for index in range(count)
    ]


def test_vision_worker_restart_learns_each_photo_exactly_once(start_fleet, servers):
    fleet = start_fleet(*servers, roles=[Role.VISION, Role.LEARNER], photo_batch_size=2)
    records = generate_photo_records(PhotoStore(fleet.settings), 48)
    for start, terminate in ((0, fleet.kill_worker), (24, fleet.stop_worker)):
        initial_offsets = get_end_offsets(fleet.log, Topic.INGREDIENTS)
        fleet.log.append(Topic.IMAGES, encode_messages(records[start : start + 24]))
        fleet.wait_until(
            lambda initial_offsets=initial_offsets: (
                get_end_offsets(fleet.log, Topic.INGREDIENTS) != initial_offsets
            )
        )
        terminate(fleet.get_oldest_worker(Role.VISION))
        fleet.start_worker(Role.VISION)
    fleet.kill_worker(fleet.get_oldest_worker(Role.LEARNER))
    fleet.start_worker(Role.LEARNER)

    assert fleet.wait_until_learned().learned == {"": len(records)}
    assert dict(read_topic(fleet.log, Topic.INGREDIENTS)).keys() == {record["id"] for record in records}
    assert load_serving_parts(fleet) == pack_snapshots(train_reference_model(fleet))


def test_oversized_photo_is_rejected(start_fleet):
    fleet = start_fleet(roles=[Role.VISION])
    store = PhotoStore(fleet.settings)
    fleet.log.append(Topic.IMAGES, encode_messages(generate_photo_records(store, 1)))
    fleet.wait_until_processed()
    fleet.get_oldest_worker(Role.VISION).limit_memory(headroom_bytes=4 * limits.MAX_PHOTO_BYTES)

    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + generate_png(0)[24:29]
    too_many_pixels = store.put(
        generate_png(0)[:12] + header + zlib.crc32(header).to_bytes(4) + generate_png(0)[33:]
    )
    with (fleet.settings.home / "photos/long.png").open("wb") as file:
        file.write(generate_png(0))
        file.truncate(100 * limits.MAX_PHOTO_BYTES)
    images = (too_many_pixels, "long.png")
    fleet.log.append(Topic.IMAGES, encode_messages({"id": image, "image": image} for image in images))
    fleet.wait_until_processed()
    assert [letter["reason"] for _, letter in read_topic(fleet.log, Topic.DEAD_LETTERS)] == ["too_large"] * 2
