import asyncio
import socket
from contextlib import ExitStack, closing

from aiokafka import AIOKafkaConsumer, ConsumerRecord

from dishstream.events.topics import Topic
from dishstream.log.kafka.log import KafkaLog
from harness.relay import RelayWorker, make_messages, read_numbers, run_worker, wait_until_committed
from harness.servers import HOST


def test_silent_bootstrap_servers_are_skipped(cluster):
    with ExitStack() as stack:
        silent_sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(2)]
        servers = [f"{HOST}:{silent.getsockname()[1]}" for silent in silent_sockets]
        settings = cluster.settings.model_copy(update={"kafka": ",".join([*servers, cluster.settings.kafka])})
        log = stack.enter_context(closing(KafkaLog(settings)))
        log.append(Topic.DISHES, make_messages(0, 3))
        with run_worker(settings, RelayWorker()):
            wait_until_committed(log)
        assert sorted(read_numbers(log, Topic.PREDICTIONS)) == [0, 1, 2]


def test_other_consumers_in_the_process_are_unaffected(cluster):
    async def consume_record():
        topic, servers = f"{cluster.settings.prefix}.dishes", cluster.settings.kafka
        async with AIOKafkaConsumer(
            topic, bootstrap_servers=servers, auto_offset_reset="earliest", value_deserializer=int
        ) as consumer:
            return await consumer.getone()

    with closing(KafkaLog(cluster.settings)) as log:
        log.append(Topic.DISHES, make_messages(7, 8))
        assert read_numbers(log, Topic.DISHES) == [7]
        record = asyncio.run(asyncio.wait_for(consume_record(), 60))
    assert isinstance(record, ConsumerRecord)
    assert record.value == 7
