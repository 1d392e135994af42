"""Quix Streams with Vowpal Wabbit: trains on the file argument, then predicts from topic to topic."""

import sys
from functools import partial

import vw_model
from quixstreams import Application
from tuning import BROKER, PREFIX, configure_gc

model = vw_model.train(sys.argv[1])
app = Application(
    BROKER,
    consumer_group=PREFIX,
    auto_offset_reset="earliest",
    auto_create_topics=False,
    loglevel="WARNING",
    broker_availability_timeout=0,
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "session.timeout.ms": 120_000},
    producer_extra_config={"linger.ms": 50, "batch.size": 1_000_000},
)
dishes = app.dataframe(app.topic(f"{PREFIX}.dishes"))
dishes.apply(partial(vw_model.predict, model)).to_topic(app.topic(f"{PREFIX}.predictions"))
configure_gc()
app.run()
