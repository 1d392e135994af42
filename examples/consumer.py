"""Prints the predicted `type` of each dish, until interrupted with Ctrl-C."""

import json
import os
from contextlib import closing, suppress

from confluent_kafka import Consumer

prefix = os.environ.get("DISHSTREAM_PREFIX", "dishstream")
consumer = Consumer(
    {
        "bootstrap.servers": os.environ["DISHSTREAM_KAFKA"],
        "group.id": f"{prefix}-menu-marks",
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
    }
)
consumer.subscribe([f"{prefix}.predictions"])
# The latest `updated_at` by id. A real consumer stores it with the mark.
update_times: dict[str, str] = {}
with closing(consumer), suppress(KeyboardInterrupt):
    while True:
        if (message := consumer.poll(1)) is None:
            continue
        if message.error():
            raise SystemExit(message.error())
        dish_id = message.key().decode()
        prediction = json.loads(message.value() or "{}")
        latest = update_times.get(dish_id, "")
        # Records of one id can arrive out of order. Ignore the answer to an older one.
        if (updated_at := prediction.get("updated_at", latest)) >= latest:
            update_times[dish_id] = updated_at
            # Act on `value`, never on `best`. Null means unknown; it does not mean "veg".
            mark = (prediction["labels"]["type"]["value"] or "no mark") if prediction else "delisted"
            print(dish_id, mark, flush=True)
        consumer.store_offsets(message)
