"""All settings. Each is read from the environment variable `DISHSTREAM_<NAME>`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, HttpUrl, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from dishstream.errors import DishstreamError


def _split_comma_list(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparatedList = Annotated[list[str], NoDecode, BeforeValidator(_split_comma_list)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DISHSTREAM_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=lambda: Path.home() / ".local/share/dishstream")
    cache: Path = Field(default_factory=lambda: Path.home() / ".cache/dishstream")
    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    kafka: str | None = None
    prefix: str = Field(default="dishstream", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    partitions: int = Field(default=6, ge=1)
    retention_hours: float = Field(default=168, gt=0)
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    kafka_oauth_token_url: HttpUrl | None = None
    kafka_oauth_scope: str = ""
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_session_seconds: float = Field(default=15, gt=0)
    schema_registry: SecretStr | None = None
    schema_registry_ca_file: Path | None = None
    output_format: Literal["json", "avro"] = "json"
    redis: SecretStr | None = None
    redis_ca_file: Path | None = None
    database: SecretStr | None = None
    embedded_topic_bytes: int = Field(default=1 << 30, gt=0)

    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65535)
    token: SecretStr | None = None
    reviewer_token: SecretStr | None = None
    max_backlog: int = Field(default=5_000_000, ge=1)

    only: CommaSeparatedList = []
    precision: float = Field(default=0.99, ge=0.5, le=1)
    lexicon: Path | None = None
    batch_size: int = Field(default=10_000, ge=1)
    reviews_per_minute: float = Field(default=60, ge=0)
    audit_fraction: float = Field(default=0.02, ge=0, le=1)
    review_queue_size: int = Field(default=5_000, ge=1)
    refresh_rate: int = Field(default=5_000, ge=0, le=50_000)
    refresh_seconds: float = Field(default=10, ge=0)

    snapshot_seconds: float = Field(default=2, ge=0)
    checkpoint_seconds: float = Field(default=60, ge=0)
    versions_kept: int = Field(default=20, ge=2)

    backbone: Literal["resnet50", "siglip"] = "resnet50"
    weights: Path | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    photo_store: str | None = None
    photo_hosts: CommaSeparatedList = []
    photo_batch_size: int | None = Field(default=None, ge=1)
    photo_batch_seconds: float = Field(default=0.05, ge=0)
    photo_timeout_seconds: float = Field(default=20, gt=0)
    scrape_contact: str = Field(default="", pattern=r"^[ -~]{0,200}$")

    @model_validator(mode="after")
    def _validate_deployment(self) -> Self:
        if (self.kafka is None) != (self.redis is None):
            raise ValueError("set both DISHSTREAM_KAFKA and DISHSTREAM_REDIS, or neither")
        if self.output_format == "avro" and self.schema_registry is None:
            raise ValueError("DISHSTREAM_OUTPUT_FORMAT=avro requires DISHSTREAM_SCHEMA_REGISTRY")
        self.home = self.home.expanduser()
        return self

    @property
    def photo_store_url(self) -> str:
        return self.photo_store or str(self.home / "photos")


def load_settings(**overrides: Any) -> Settings:
    """Read the environment and apply `overrides` that are not None.

    Error messages omit the value received, because it may be a secret.
    """
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        name = f"DISHSTREAM_{str(first_error['loc'][0]).upper()}: " if first_error["loc"] else ""
        raise DishstreamError(name + first_error["msg"].removeprefix("Value error, ")) from None
