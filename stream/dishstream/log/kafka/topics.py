"""Creates missing topics and validates the configuration of existing ones."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from dishstream.errors import DishstreamError
from dishstream.events.topics import Topic
from dishstream.settings import Settings

_DEFAULT_MAX_MESSAGE_BYTES = 1_048_588
# JSON escaping can expand a 1 MiB value sixfold.
_DEAD_LETTER_MAX_MESSAGE_BYTES = 8 << 20
_DAY_MS = 86_400_000
_DEFAULT_REPLICATION_FACTOR = -1
# With any other values, retention or compaction would silently delete labels or corrections.
_REQUIRED_CONFIGS = {
    Topic.EXAMPLES: {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
    Topic.CORRECTIONS: {"cleanup.policy": "compact"},
}


class KafkaTopic(NamedTuple):
    name: str
    max_message_bytes: int
    is_described: bool
    """False if the client may not read the topic's configuration."""


def get_topic_name(settings: Settings, topic: Topic) -> str:
    return f"{settings.prefix}.{topic}"


async def ensure_topics(admin: AIOKafkaAdminClient, settings: Settings) -> dict[Topic, KafkaTopic]:
    """Create and validate all topics. Call `require_validated` before storing labels in them."""
    names = {topic: get_topic_name(settings, topic) for topic in Topic}
    configs = await _describe_configs(admin, names)
    if missing := [topic for topic in Topic if topic not in configs]:
        created = await _create_topics(admin, settings, missing)
        while not created <= configs.keys():
            await asyncio.sleep(0.05)
            configs = await _describe_configs(admin, names)
    for topic, required in _REQUIRED_CONFIGS.items():
        for setting, value in required.items():
            if (actual := configs.get(topic, {}).get(setting, value)) != value:
                raise DishstreamError(
                    f"topic {names[topic]} has {setting}={actual}, which loses data; set it to {value}"
                )
    if (
        configs.get(Topic.EXAMPLES)
        and (count := await get_partition_count(admin, settings, Topic.EXAMPLES)) > 1
    ):
        raise DishstreamError(f"topic {names[Topic.EXAMPLES]} has {count} partitions; expected 1")
    return {
        topic: KafkaTopic(
            name,
            int(configs.get(topic, {}).get("max.message.bytes", _DEFAULT_MAX_MESSAGE_BYTES)),
            bool(configs.get(topic)),
        )
        for topic, name in names.items()
    }


def require_validated(topics: Mapping[Topic, KafkaTopic]) -> None:
    """Raise if one of `topics` needs a configuration that could not be checked."""
    for topic, kafka_topic in topics.items():
        if topic in _REQUIRED_CONFIGS and not kafka_topic.is_described:
            raise DishstreamError(
                f"cannot check that topic {kafka_topic.name} retains its records, because Kafka denied "
                "the request; create the topic and allow the DescribeConfigs operation on it"
            )


async def get_partition_count(admin: AIOKafkaAdminClient, settings: Settings, topic: Topic) -> int:
    name = get_topic_name(settings, topic)
    (description,) = await admin.describe_topics([name])
    raise_for_error_code(description["error_code"], name)
    return len(description["partitions"])


def raise_for_error_code(error_code: int, resource: str) -> None:
    if error_code:
        raise errors.for_code(error_code)(resource)


async def _describe_configs(
    admin: AIOKafkaAdminClient, names: dict[Topic, str]
) -> dict[Topic, dict[str, str]]:
    """Return the configs of existing topics. Unlike a metadata request, this auto-creates none."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names.values()]
    (response,) = await admin.describe_configs(resources)
    configs_by_name = {
        name: {entry[0]: entry[1] for entry in entries}
        for error_code, _, _, name, entries in response.resources
        if error_code != errors.UnknownTopicOrPartitionError.errno
    }
    return {topic: configs_by_name[name] for topic, name in names.items() if name in configs_by_name}


async def _create_topics(admin: AIOKafkaAdminClient, settings: Settings, topics: list[Topic]) -> set[Topic]:
    """Request the creation of `topics`, and return those that now exist."""
    response = await admin.create_topics([_build_topic_spec(settings, topic) for topic in topics])
    errors_by_name = {name: (error_code, message) for name, error_code, message in response.topic_errors}
    existing = set()
    for topic in topics:
        error_code, message = errors_by_name[get_topic_name(settings, topic)]
        if error_code in (0, errors.TopicAlreadyExistsError.errno):
            existing.add(topic)
        elif error_code != errors.TopicAuthorizationFailedError.errno:
            raise_for_error_code(error_code, f"creating {get_topic_name(settings, topic)}: {message}")
    return existing


def _build_topic_spec(settings: Settings, topic: Topic) -> NewTopic:
    retention_ms = max(1, int(settings.retention_hours * 3_600_000))
    config: dict[str, Any] = {
        "cleanup.policy": "delete",
        "retention.ms": retention_ms,
        "segment.ms": _DAY_MS,
        "max.message.bytes": _DEAD_LETTER_MAX_MESSAGE_BYTES
        if topic is Topic.DEAD_LETTERS
        else _DEFAULT_MAX_MESSAGE_BYTES,
        # Retention and `--since` must not depend on a producer's clock.
        "message.timestamp.type": "LogAppendTime",
        **_REQUIRED_CONFIGS.get(topic, {}),
    }
    if topic is Topic.CORRECTIONS:
        # An unprocessed correction is retained as long as an unprocessed dish.
        config["min.compaction.lag.ms"] = retention_ms
    return NewTopic(
        get_topic_name(settings, topic),
        1 if topic is Topic.EXAMPLES else settings.partitions,
        _DEFAULT_REPLICATION_FACTOR,
        replica_assignments={},
        topic_configs={name: str(value) for name, value in config.items()},
    )
