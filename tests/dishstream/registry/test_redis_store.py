import traceback
from contextlib import closing

import pytest
from redis import from_url

from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.registry.redis import RedisStore
from dishstream.settings import Settings
from harness.servers import HOST, Redis, find_free_port
from tests.support.certificates import CAS_WITHOUT_KEY_USAGE, write_certificates

TABLE_KEY = ("table", "key")
LARGE_VALUE = b"x" * 3_000_000
PASSWORD = "saffron-and-salt"


def open_redis_store(url, **options):
    # `Settings` requires `kafka` together with `redis`, but the store does not use it.
    return closing(RedisStore(Settings(kafka="unused.invalid", redis=url, **options)))


def capture_error_message(url, **options):
    with pytest.raises(DishstreamError) as raised, open_redis_store(url, **options) as store:
        store.get(*TABLE_KEY)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def test_only_referenced_chunks_remain_and_all_keys_use_prefix(start_server):
    server = start_server(Redis)
    with open_redis_store(server.url, prefix="one") as store, closing(from_url(server.url)) as client:
        store.write({TABLE_KEY: LARGE_VALUE})
        store.write({TABLE_KEY: LARGE_VALUE + b"new"})
        store.write({TABLE_KEY: LARGE_VALUE}, expect={TABLE_KEY: None})
        assert [(key[:4], client.ttl(key)) for key in client.scan_iter()] == [(b"one:", -1)] * 2
        with open_redis_store(server.url, prefix="two") as other:
            assert other.get(*TABLE_KEY) is None
        store.write({TABLE_KEY: None})
        assert client.dbsize() == 0


def test_write_survives_server_crash_and_store_reconnects(start_server):
    server = start_server(Redis)
    with open_redis_store(server.url) as store:
        store.write({TABLE_KEY: LARGE_VALUE})
        server.kill()
        with pytest.raises(ServiceUnavailableError, match=r"^cannot use Redis [^\n]+$"):
            store.get(*TABLE_KEY)
        server.start()
        assert store.write({("table", "after"): b"1"}, expect={TABLE_KEY: LARGE_VALUE})
        assert store.get(*TABLE_KEY) == LARGE_VALUE


def test_out_of_memory_rejects_entire_write(start_server):
    with open_redis_store(start_server(Redis, ["--maxmemory", "12mb"]).url) as store:
        store.write({TABLE_KEY: b"old"})
        with pytest.raises(ServiceUnavailableError, match="maxmemory"):
            store.write({TABLE_KEY: b"new", ("table", "large"): LARGE_VALUE * 10})
        assert store.items("table") == {"key": b"old"}
        assert store.write({TABLE_KEY: LARGE_VALUE})


@pytest.fixture
def certificates(tmp_path):
    return write_certificates(tmp_path)


@pytest.fixture
def tls_url(start_server, certificates):
    port = find_free_port()
    tls_options = [
        "--tls-port",
        str(port),
        "--tls-cert-file",
        certificates.server,
        "--tls-key-file",
        certificates.server,
    ]
    start_server(Redis, [*tls_options, "--tls-auth-clients", "no", "--requirepass", PASSWORD])
    return f"rediss://:{PASSWORD}@{HOST}:{port}/0"


@pytest.mark.parametrize("ca_name", CAS_WITHOUT_KEY_USAGE)
def test_ca_without_key_usage_is_reported_with_remedy(ca_name, tls_url, certificates):
    message = capture_error_message(tls_url, redis_ca_file=getattr(certificates, ca_name))
    assert "the CA certificate has no keyUsage extension" in message
    assert "reissue the CA certificate with keyUsage=critical,keyCertSign,cRLSign" in message
    assert "DISHSTREAM_REDIS_CA_FILE" in message
    assert "keyUsage" not in capture_error_message(tls_url, redis_ca_file=certificates.other_ca)


def test_password_and_tls_are_verified(tls_url, certificates):
    with open_redis_store(tls_url, redis_ca_file=certificates.ca) as store:
        assert store.write({TABLE_KEY: LARGE_VALUE})
        assert store.get(*TABLE_KEY) == LARGE_VALUE
    assert "password" in capture_error_message(tls_url.replace("@", "-wrong@"), redis_ca_file=certificates.ca)
    assert "certificate verify failed" in capture_error_message(tls_url, redis_ca_file=certificates.other_ca)
    assert "certificate verify failed" in capture_error_message(tls_url)
    assert "rediss://" in capture_error_message(
        tls_url.replace("rediss", "redis"), redis_ca_file=certificates.ca
    )


@pytest.mark.parametrize(
    "url", ["redis://:{password}/x@{address}", "http://:{password}@{address}", "{address}"]
)
def test_malformed_url_is_rejected_without_revealing_password(url, redis):
    assert "must have the form" in capture_error_message(url.format(password=PASSWORD, address=redis.address))


def test_write_script_declares_every_key_that_it_accesses(cluster):
    client = from_url(cluster.settings.redis.get_secret_value(), protocol=2)
    prefix = cluster.settings.prefix
    with closing(RedisStore(cluster.settings)) as store, closing(client), client.monitor() as monitor:
        store.write({("parts", "a"): bytes((1 << 20) + 1)})
        store.write({("parts", "a"): b"small"}, expect={("aliases", "b"): None})
        client.get(f"{prefix}:end")
        declared_keys, accesses = [], []
        while (words := (entry := monitor.next_command())["command"].split())[1:2] != [f"{prefix}:end"]:
            if words[0] == "EVALSHA":
                declared_keys = words[3 : 3 + int(words[2])]
            elif entry["client_type"] == "lua" and words[1].startswith(prefix):
                accesses.append((words[0], words[1] in declared_keys))
    assert {command for command, _ in accesses} >= {"HGET", "HSET", "PERSIST", "UNLINK"}
    assert all(is_declared for _, is_declared in accesses)
