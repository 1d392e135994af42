"""ACLs and OAuth against a real broker with its authorizer on."""

import base64
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka.admin import AclBinding, AdminClient

from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.events.topics import Role, Topic
from dishstream.log.kafka.log import KafkaLog
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.relay import RelayWorker, make_messages, read_numbers, run_worker, wait_until_committed
from harness.servers import HOST, Kafka
from tests.support.services import open_server_factory

# The operations that docs/deploying.md lists for the workers.
TOPIC_OPERATIONS = ("read", "write", "describe_configs")
CLIENT_SECRET = "saffron and/salt"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    with open_server_factory(tmp_path_factory) as start:
        yield start(Kafka, properties, listeners=["SASL_PLAINTEXT"])


class TokenHandler(BaseHTTPRequestHandler):
    """Issues the unsigned tokens that Kafka's built-in validator accepts."""

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        credentials = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        is_valid = (credentials, form) == (b"cook:saffron+and%2Fsalt", b"grant_type=client_credentials")
        parts = {"alg": "none"}, {"sub": "cook", "iat": int(time.time()) - 1, "exp": int(time.time()) + 600}
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts
        )
        self.send_response(200 if is_valid else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token} if is_valid else {"error": "invalid"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def make_settings(tmp_path, broker, redis):
    """Create the topics as an administrator, and return settings for a client with these operations."""

    def create_settings(topic_operations, secret=CLIENT_SECRET):
        admin_settings = Deployment.create(tmp_path, broker, redis).settings
        with closing(KafkaLog(admin_settings)) as log:
            log.get_offset_ranges(Topic.EXAMPLES)
        grants = [("group", "read"), *(("topic", operation) for operation in topic_operations)]
        prefix = f"{admin_settings.prefix}."
        bindings = [
            AclBinding(kind, prefix, "prefixed", "User:cook", "*", op, "allow") for kind, op in grants
        ]
        admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
        for creation in admin.create_acls(bindings).values():
            creation.result()
        settings = Deployment.create(
            tmp_path,
            broker,
            redis,
            prefix=admin_settings.prefix,
            kafka_security_protocol="SASL_PLAINTEXT",
            kafka_sasl_mechanism="OAUTHBEARER",
            kafka_oauth_token_url=f"http://{HOST}:{server.server_port}/token",
            kafka_username="cook",
            kafka_password=secret,
        ).settings
        return settings.model_copy(update={"kafka": f"{HOST}:{broker.get_port('SASL_PLAINTEXT')}"})

    with ThreadingHTTPServer((HOST, 0), TokenHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield create_settings
        server.shutdown()


def test_documented_acls_suffice_for_a_worker_with_oauth(make_settings):
    settings = make_settings(TOPIC_OPERATIONS)
    with closing(KafkaLog(settings)) as log:
        wait_until(lambda: log.append(Topic.DISHES, make_messages(0, 3)))
        with run_worker(settings, RelayWorker()):
            wait_until_committed(log)
            assert log.is_running(Role.TEXT)
        assert sorted(read_numbers(log, Topic.PREDICTIONS)) == [0, 1, 2]


def test_labels_are_not_stored_if_retention_cannot_be_checked(make_settings):
    settings = make_settings(("read", "write"))
    with closing(KafkaLog(settings)) as log:
        assert wait_until(lambda: log.append(Topic.DISHES, make_messages(0, 1)))
        with pytest.raises(DishstreamError, match=r"\.examples .* allow the DescribeConfigs operation"):
            log.append(Topic.EXAMPLES, make_messages(0, 1))
        with pytest.raises(DishstreamError, match="allow the DescribeConfigs operation"):
            log.consume(Role.TEXT, RelayWorker(), threading.Event())


def test_rejected_client_secret_is_reported_without_revealing_it(make_settings):
    with (
        closing(KafkaLog(make_settings(TOPIC_OPERATIONS, secret="mistyped"))) as log,
        pytest.raises(ServiceUnavailableError, match="OAUTH_TOKEN_URL gave no token: HTTP 401") as raised,
    ):
        log.append(Topic.DISHES, make_messages(0, 1))
    assert "mistyped" not in str(raised.value)
