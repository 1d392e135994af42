import json
from contextlib import closing
from dataclasses import replace

from dishstream.deployment import open_log
from dishstream.events.corrections import PhotoConflict
from dishstream.events.topics import Topic
from dishstream.operations.reembedding import find_photos_to_embed
from tests.support.photos import make_example


def test_reembedded_photo_keeps_its_open_conflict(embedded):
    examples = [
        replace(make_example(["chicken"], 0), id=name, image="a.jpg") for name in ("platter", "curry")
    ]
    conflict = PhotoConflict(id="platter", is_open=True, timestamp=1)
    with closing(open_log(embedded.settings)) as log:
        log.append(Topic.EXAMPLES, [(example.id.encode(), example.to_json(), ()) for example in examples])
        log.append(Topic.CORRECTIONS, [conflict.to_journal_message()])
        messages = find_photos_to_embed(log, "another backbone", [])
    assert {key: json.loads(value).get("veg") for key, value, _ in messages} == {
        b"platter": True,
        b"curry": None,
    }
