import logging
import traceback
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization
from structlog.testing import capture_logs

from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.events.topics import Topic
from dishstream.log.kafka.log import KafkaLog
from harness.deployment import Deployment
from harness.polling import wait_until
from harness.relay import RelayWorker, make_messages, read_numbers, run_worker, wait_until_committed
from harness.servers import HOST, Kafka
from tests.support.certificates import CAS_WITHOUT_KEY_USAGE, write_certificates
from tests.support.services import open_server_factory

PASSWORD = "saffron-and-salt"
CREDENTIALS = {"kafka_username": "cook", "kafka_password": PASSWORD}
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return write_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    # Kafka reads keys only as PKCS #8.
    pem = certificates.server.read_bytes()
    key = serialization.load_pem_private_key(pem, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    certificates.server.write_bytes(key + pem[pem.index(b"-----BEGIN CERTIFICATE") :])
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates.ca,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
    }
    modules = "org.apache.kafka.common.security"
    for listener in ("sasl_ssl", "sasl_plaintext"):
        for mechanism in MECHANISMS:
            properties[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = (
                f'{modules}.plain.PlainLoginModule required user_cook="{PASSWORD}";'
                if mechanism == "PLAIN"
                else f"{modules}.scram.ScramLoginModule required;"
            )
    users = [f"--add-scram={mechanism}=[name=cook,password={PASSWORD}]" for mechanism in MECHANISMS[1:]]
    with open_server_factory(tmp_path_factory) as start:
        yield start(Kafka, properties, listeners=["SSL", "SASL_SSL", "SASL_PLAINTEXT"], format_options=users)


@pytest.fixture
def make_settings(tmp_path, broker, redis, certificates):
    def create_settings(protocol, **options):
        ca_options = {"kafka_ca_file": certificates.ca} if protocol.endswith("SSL") else {}
        options = {"kafka_security_protocol": protocol, **ca_options, **options}
        plaintext_settings = Deployment.create(tmp_path, broker, redis, **options).settings
        return plaintext_settings.model_copy(update={"kafka": f"{HOST}:{broker.get_port(protocol)}"})

    return create_settings


def relay_messages(settings):
    with closing(KafkaLog(settings)) as log, run_worker(settings, RelayWorker()):
        log.append(Topic.DISHES, make_messages(0, 3))
        wait_until_committed(log)
        return sorted(read_numbers(log, Topic.PREDICTIONS))


def capture_append_error(settings):
    with closing(KafkaLog(settings)) as log, pytest.raises(DishstreamError) as raised:
        log.append(Topic.DISHES, make_messages(0, 1))
    return raised.value


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [*(("SASL_SSL", mechanism) for mechanism in MECHANISMS), ("SASL_PLAINTEXT", "PLAIN")],
)
def test_sasl_authenticates_without_logging_password(make_settings, protocol, mechanism, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with capture_logs() as log_entries:
        assert relay_messages(make_settings(protocol, kafka_sasl_mechanism=mechanism, **CREDENTIALS)) == [
            0,
            1,
            2,
        ]
    assert PASSWORD not in f"{log_entries} {caplog.text} {capfd.readouterr()}"


def test_client_certificate_is_accepted_and_required(make_settings, certificates):
    assert relay_messages(
        make_settings("SSL", kafka_cert_file=certificates.client, kafka_key_file=certificates.client_key)
    )
    assert isinstance(capture_append_error(make_settings("SSL")), ServiceUnavailableError)


@pytest.mark.parametrize("mechanism", MECHANISMS[:2])
def test_wrong_password_is_reported_without_revealing_it(make_settings, mechanism):
    credentials = {**CREDENTIALS, "kafka_password": PASSWORD + "!"}
    error = capture_append_error(make_settings("SASL_SSL", kafka_sasl_mechanism=mechanism, **credentials))
    assert "Authentication failed" in str(error)
    assert PASSWORD not in "".join(traceback.format_exception(error))


def test_broker_certificate_from_untrusted_ca_is_rejected(make_settings, certificates):
    error = capture_append_error(
        make_settings("SASL_SSL", kafka_ca_file=certificates.other_ca, **CREDENTIALS)
    )
    assert "certificate verify failed" in str(error)


@pytest.mark.parametrize("ca_name", CAS_WITHOUT_KEY_USAGE)
def test_ca_without_key_usage_is_reported_with_remedy(ca_name, make_settings, certificates):
    settings = make_settings("SASL_SSL", kafka_ca_file=getattr(certificates, ca_name), **CREDENTIALS)
    message = str(capture_append_error(settings))
    assert "the CA certificate has no keyUsage extension" in message
    assert "reissue the CA certificate with keyUsage=critical,keyCertSign,cRLSign" in message
    assert "DISHSTREAM_KAFKA_CA_FILE" in message
    with capture_logs() as log_entries, run_worker(settings, RelayWorker()):
        wait_until(lambda: any(entry.get("cause") == message for entry in log_entries))


def test_inconsistent_security_settings_are_rejected(make_settings, certificates, tmp_path):
    assert "KAFKA_USERNAME" in str(capture_append_error(make_settings("SASL_SSL")))
    assert "PEM" in str(capture_append_error(make_settings("SSL", kafka_ca_file=tmp_path / "missing.pem")))
    assert "SASL_SSL" in str(capture_append_error(make_settings("SSL", **CREDENTIALS)))
    assert "SASL_SSL" in str(
        capture_append_error(make_settings("SASL_PLAINTEXT", kafka_ca_file=certificates.ca, **CREDENTIALS))
    )
