"""Publishes one dish. Any Kafka client works; this example needs `pip install confluent-kafka`."""

import json
import os

from confluent_kafka import Producer

topic = os.environ.get("DISHSTREAM_PREFIX", "dishstream") + ".dishes"
producer = Producer({"bootstrap.servers": os.environ["DISHSTREAM_KAFKA"], "enable.idempotence": True})
dish = {
    "id": "m-17",
    "item_name": "Prawn Curry",
    "ingredients": ["prawns", "coconut milk"],
    "source": "menus-goa",
}
errors = []
producer.produce(
    topic, key=dish["id"], value=json.dumps(dish), on_delivery=lambda error, _: errors.append(error)
)
if producer.flush(30) or any(errors):
    raise SystemExit(f"not delivered: {errors or 'timed out'}")
