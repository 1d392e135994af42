"""Looks up and registers schemas in a registry that has Confluent's REST API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from dishstream.errors import DishstreamError, RecordRejectedError, ServiceUnavailableError
from dishstream.events.serialization.avro import AvroCodec
from dishstream.settings import Settings
from dishstream.utils.tls import get_certificate_advice

# Converts a payload to JSON. Raises `ValueError` if it is corrupt.
type PayloadDecoder = Callable[[bytes], bytes]

_REQUEST_TIMEOUT_SECONDS = 5
_MAX_CACHED_SCHEMAS = 1_000
# Subject, version and schema not found. Any other 404 means that the URL is not a registry's.
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
_INCOMPATIBLE_SCHEMA_STATUS = 409


class SchemaRegistry:
    """Methods raise `ServiceUnavailableError` unless the registry gave a definite answer."""

    def __init__(self, settings: Settings) -> None:
        assert settings.schema_registry is not None
        options = _parse_urls(settings.schema_registry.get_secret_value())
        self._url = options["url"]
        if settings.schema_registry_ca_file:
            options["ssl.ca.location"] = str(settings.schema_registry_ca_file)
        try:
            self._client = SchemaRegistryClient(
                options | {"timeout": _REQUEST_TIMEOUT_SECONDS, "max.retries": 0}
            )
        except OSError as error:
            raise DishstreamError(
                f"DISHSTREAM_SCHEMA_REGISTRY_CA_FILE must be a PEM file ({error})"
            ) from None
        # A schema id is immutable. Failures are not cached.
        self.get_decoder = lru_cache(_MAX_CACHED_SCHEMAS)(self._fetch_decoder)

    def register_schema(self, subject: str, avro_schema: str) -> int:
        """Return the id of `avro_schema`, which is added to `subject` unless it is already there."""
        with self._convert_errors(f"register a schema under {subject}"):
            return self._client.register_schema(subject, Schema(avro_schema, "AVRO"))

    def close(self) -> None:
        self._client.close()

    def _fetch_decoder(self, schema_id: int) -> PayloadDecoder:
        """Raises `RecordRejectedError` if the schema is unknown or unsupported."""
        references: dict[tuple[str, int], str] = {}
        with self._convert_errors(f"read schema {schema_id}"):
            try:
                schema = self._client.get_schema(schema_id)
                if schema.schema_type in (None, "AVRO"):
                    self._collect_references(schema, references)
            except SchemaRegistryError as error:
                if error.error_code not in _NOT_FOUND_ERROR_CODES:
                    raise
                detail = (
                    f"schema {schema_id}, or one that it references, is not in the registry at {self._url}"
                )
                raise RecordRejectedError("unknown_schema", detail, retryable=True) from None
        if schema.schema_type == "JSON":
            return bytes
        try:
            if schema.schema_type not in (None, "AVRO"):
                raise ValueError(f"its type is {schema.schema_type}; expected AVRO or JSON")
            return AvroCodec(schema.schema_str or "", references.values()).decode
        except ValueError as error:
            raise RecordRejectedError(
                "unsupported_schema", f"cannot use schema {schema_id}: {error}"
            ) from None

    def _collect_references(self, schema: Schema, references: dict[Any, str]) -> None:
        """Add the text of each schema that `schema` references, after its own references."""
        for reference in schema.references or ():
            if (key := (reference.subject, reference.version)) not in references:
                dependency = self._client.get_version(*key, deleted=True).schema  # type: ignore[arg-type]
                self._collect_references(dependency, references)
                references[key] = dependency.schema_str or ""

    @contextmanager
    def _convert_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except RecordRejectedError:
            raise
        # Besides transport errors, the client raises whatever parsing an unexpected response causes.
        except Exception as error:
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            advice = get_certificate_advice(cause, "DISHSTREAM_SCHEMA_REGISTRY_CA_FILE")
            if (
                isinstance(error, SchemaRegistryError)
                and error.http_status_code == _INCOMPATIBLE_SCHEMA_STATUS
            ):
                advice = "delete the subject or relax its compatibility level"
            raise ServiceUnavailableError(
                f"cannot {action} in the schema registry at {self._url} ({cause}); "
                + (advice or "check the registry and DISHSTREAM_SCHEMA_REGISTRY")
            ) from None


def _parse_urls(setting: str) -> dict[str, Any]:
    """Return the client's options. Credentials are removed from the URLs, which are logged."""
    options, public_urls = {}, []
    for text in setting.split(","):
        try:
            url = urlsplit(text.strip())
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or "@" in url.path or url.query or url.fragment:
            raise DishstreamError(
                "DISHSTREAM_SCHEMA_REGISTRY must be http(s) URLs separated by commas, with any user name and "
                "password percent-encoded"
            )
        if url.username:
            options["basic.auth.user.info"] = unquote(f"{url.username}:{url.password or ''}")
        public_urls.append(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
    return options | {"url": ",".join(public_urls)}
