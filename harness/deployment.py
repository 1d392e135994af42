"""Settings for a temporary deployment, and its removal from shared servers."""

import os
import uuid
from contextlib import closing
from dataclasses import dataclass

from dishstream.events.topics import Topic
from dishstream.settings import Settings


@dataclass(frozen=True)
class Deployment:
    """`variables` holds the DISHSTREAM_* variables, and `env` a complete environment for a subprocess."""

    name: str
    settings: Settings
    variables: dict[str, str]

    @classmethod
    def create(cls, home, kafka=None, redis=None, postgres=None, **overrides):
        """Configure a deployment with a unique prefix: a cluster if `kafka` and `redis` are given."""
        values = {"home": home, "prefix": f"test-{uuid.uuid4().hex[:12]}"}
        if kafka:
            values |= {
                "kafka": kafka.address,
                "redis": redis.url,
                "partitions": 2,
                "kafka_session_seconds": 6,
            }
        if postgres:
            values["database"] = postgres.url
        values |= overrides
        variables = {f"DISHSTREAM_{name.upper()}": str(value) for name, value in values.items()}
        return cls(
            "cluster" if kafka else "embedded",
            Settings(**{"kafka": None, "redis": None, "database": None, **values}),
            variables,
        )

    @property
    def env(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DISHSTREAM_")}
        return inherited | self.variables


def delete_cluster_data(settings):
    """Delete a deployment's topics and keys, so that shared servers stay small."""
    from confluent_kafka.admin import AdminClient
    from redis import Redis as RedisClient

    admin = AdminClient({"bootstrap.servers": settings.kafka, "log_level": 0})
    for deletion in admin.delete_topics([f"{settings.prefix}.{topic}" for topic in Topic]).values():
        # Waits for the deletion. It fails for a topic that was never created, which is harmless.
        deletion.exception()
    with closing(RedisClient.from_url(settings.redis.get_secret_value())) as client:
        for key in client.scan_iter(f"{settings.prefix}:*"):
            client.unlink(key)


def delete_catalog_schema(settings):
    import psycopg

    with psycopg.connect(settings.database.get_secret_value(), autocommit=True) as connection:
        connection.execute(f'DROP SCHEMA IF EXISTS "{settings.prefix}" CASCADE')
