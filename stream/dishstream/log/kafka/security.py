"""TLS and SASL options for Kafka clients."""

import asyncio
import ssl
import time
from typing import Any
from urllib.parse import quote_plus

import urllib3
from aiokafka.abc import AbstractTokenProvider
from pydantic import BaseModel, ValidationError

from dishstream.errors import DishstreamError
from dishstream.settings import Settings

_TOKEN_TIMEOUT_SECONDS = 5
# A token is replaced after this fraction of its lifetime, so that it cannot expire during a handshake.
_TOKEN_REFRESH_FRACTION = 0.8


class _TokenResponse(BaseModel):
    access_token: str
    expires_in: float = 60


class _OAuthTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Obtains tokens by the OAuth 2.0 client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, url: str, client_id: str, client_secret: str, scope: str) -> None:
        self._url = url
        self._headers = urllib3.make_headers(
            basic_auth=f"{quote_plus(client_id)}:{quote_plus(client_secret)}"
        )
        self._fields = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token, self._refresh_time = "", 0.0
        self._lock = asyncio.Lock()

    async def token(self) -> str:
        async with self._lock:
            if time.monotonic() >= self._refresh_time:
                response = await asyncio.to_thread(self._request_token)
                self._token = response.access_token
                self._refresh_time = time.monotonic() + _TOKEN_REFRESH_FRACTION * response.expires_in
            return self._token

    def _request_token(self) -> _TokenResponse:
        try:
            with urllib3.PoolManager(timeout=_TOKEN_TIMEOUT_SECONDS, retries=False) as pool:
                response = pool.request_encode_body(
                    "POST", self._url, self._fields, self._headers, encode_multipart=False
                )
            return _TokenResponse.model_validate_json(response.data)
        except urllib3.exceptions.HTTPError as error:
            cause = str(error)
        except ValidationError:
            cause = f"HTTP {response.status} with no access_token"
        raise ConnectionError(f"DISHSTREAM_KAFKA_OAUTH_TOKEN_URL gave no token: {cause}")


def build_security_options(settings: Settings) -> dict[str, Any]:
    protocol = settings.kafka_security_protocol
    options: dict[str, Any] = {"security_protocol": protocol}
    if protocol.endswith("SSL"):
        options["ssl_context"] = _create_ssl_context(settings)
    elif settings.kafka_ca_file or settings.kafka_cert_file:
        raise DishstreamError(
            f"Kafka certificates require DISHSTREAM_KAFKA_SECURITY_PROTOCOL=SSL or SASL_SSL, got {protocol}"
        )
    if protocol.startswith("SASL"):
        if not (settings.kafka_username and settings.kafka_password):
            raise DishstreamError(
                f"{protocol} requires DISHSTREAM_KAFKA_USERNAME and DISHSTREAM_KAFKA_PASSWORD"
            )
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        credentials = settings.kafka_username, settings.kafka_password.get_secret_value()
        if settings.kafka_sasl_mechanism != "OAUTHBEARER":
            options["sasl_plain_username"], options["sasl_plain_password"] = credentials
        elif settings.kafka_oauth_token_url:
            options["sasl_oauth_token_provider"] = _OAuthTokenProvider(
                str(settings.kafka_oauth_token_url), *credentials, settings.kafka_oauth_scope
            )
        else:
            raise DishstreamError("OAUTHBEARER requires DISHSTREAM_KAFKA_OAUTH_TOKEN_URL")
    elif settings.kafka_password:
        raise DishstreamError(
            f"a Kafka password requires DISHSTREAM_KAFKA_SECURITY_PROTOCOL=SASL_SSL, got {protocol}"
        )
    return options


def _create_ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            # Without `password`, OpenSSL would prompt for the passphrase of an encrypted key.
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password="")
    except OSError as error:
        raise DishstreamError(
            f"cannot load the Kafka certificates ({error}); DISHSTREAM_KAFKA_CA_FILE, _CERT_FILE and "
            "_KEY_FILE must be unencrypted PEM files"
        ) from error
    return context
