"""A plain Faust agent with River.

With a file argument, it trains on the file and predicts the topic. Without one, it trains on the topic.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

import faust
import orjson
import uvloop
from river import feature_extraction, linear_model, optim
from tuning import BROKER, PREFIX, configure_gc

asyncio.set_event_loop(uvloop.new_event_loop())
model = feature_extraction.TFIDF() | linear_model.LogisticRegression(optim.AdaGrad(0.5))
app = faust.App(
    PREFIX,
    broker=f"kafka://{BROKER}",
    value_serializer="raw",
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    producer_linger=0.05,
    producer_max_batch_size=1_000_000,
    broker_max_poll_records=2_000,
    broker_commit_interval=0.5,
    stream_recovery_delay=0,
)
dishes, predictions = app.topic(f"{PREFIX}.dishes"), app.topic(f"{PREFIX}.predictions")


def extract_text(dish: dict[str, Any]) -> str:
    return " ".join([dish["item_name"], *dish.get("ingredients", ()), dish.get("description", "")])


def learn_record(value: bytes) -> None:
    dish = orjson.loads(value)
    if dish_type := dish["labels"].get("type"):
        model.learn_one(extract_text(dish), dish_type == "veg")


async def learn_stream(stream: faust.StreamT[bytes]) -> None:
    async for value in stream:
        learn_record(value)


async def predict_stream(stream: faust.StreamT[bytes]) -> None:
    async for value in stream:
        dish = orjson.loads(value)
        p = float(model.predict_proba_one(extract_text(dish))[True])
        prediction = {"id": dish["id"], "type": "veg" if p > 0.5 else "non_veg", "p": max(p, 1 - p)}
        await predictions.send(key=dish["id"].encode(), value=orjson.dumps(prediction))


if sys.argv[1:]:
    for line in Path(sys.argv[1]).read_bytes().splitlines():
        learn_record(line)
app.agent(dishes)(predict_stream if sys.argv[1:] else learn_stream)
configure_gc()
faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()
