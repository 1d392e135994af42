"""Access control: bearer tokens, and protection against cross-site requests and DNS rebinding."""

import hashlib
import hmac
from enum import IntEnum
from functools import lru_cache

from aiohttp import web
from pydantic import SecretStr
from yarl import URL

from dishstream.errors import DishstreamError
from dishstream.settings import Settings
from dishstream_workers.api.http.responses import HttpError
from dishstream_workers.runtime.probes import is_loopback

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AccessLevel(IntEnum):
    PUBLIC = 0
    CLIENT = 1
    REVIEWER = 2


class Authorizer:
    def __init__(self, settings: Settings) -> None:
        self._client_digest = _hash_secret(settings.token)
        self._reviewer_digest = _hash_secret(settings.reviewer_token)
        if not is_loopback(settings.host) and not (self._client_digest and self._reviewer_digest):
            raise DishstreamError(
                f"host {settings.host!r} is not a loopback address; set DISHSTREAM_TOKEN and a different "
                "DISHSTREAM_REVIEWER_TOKEN, or unset DISHSTREAM_HOST"
            )
        if self._client_digest and self._client_digest == self._reviewer_digest:
            raise DishstreamError("DISHSTREAM_REVIEWER_TOKEN must differ from DISHSTREAM_TOKEN")

    def get_access_level(self, request: web.Request) -> AccessLevel:
        if not self._client_digest and not self._reviewer_digest:
            return AccessLevel.REVIEWER
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        digest = _hash_token(token if scheme.lower() == "bearer" else "")
        if hmac.compare_digest(digest, self._reviewer_digest):
            return AccessLevel.REVIEWER
        if not self._client_digest or hmac.compare_digest(digest, self._client_digest):
            return AccessLevel.CLIENT
        return AccessLevel.PUBLIC

    def authorize_request(self, request: web.Request, required_level: AccessLevel) -> None:
        """Raise `HttpError` with status 401 or 403 unless `request` has `required_level`."""
        host = request.headers.get("Host", "localhost")
        # With a token, any Host is safe: a page that uses DNS rebinding does not have the token.
        if not self._client_digest and not _is_loopback_authority(host):
            detail = f"Host {host[:100]!r} is not a loopback address; use localhost, or set DISHSTREAM_TOKEN"
            raise HttpError(403, "forbidden_host", detail)
        if required_level is AccessLevel.PUBLIC:
            return
        if _is_cross_origin(request):
            raise HttpError(
                403, "cross_site", "cross-origin browser requests are forbidden; call from a server"
            )
        level = self.get_access_level(request)
        if level is AccessLevel.PUBLIC:
            detail = "missing or invalid token; send `Authorization: Bearer TOKEN`"
            raise HttpError(401, "unauthorized", detail)
        if level < required_level:
            suffix = "" if self._reviewer_digest else ", which is not set on the server"
            raise HttpError(403, "reviewer_only", f"this route requires DISHSTREAM_REVIEWER_TOKEN{suffix}")


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers["Server"] = "dishstream"


def _is_cross_origin(request: web.Request) -> bool:
    """Browsers set `Sec-Fetch-Site` and `Origin`, and scripts cannot change them. Other clients omit both."""
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


@lru_cache(maxsize=64)
def _is_loopback_authority(host_header: str) -> bool:
    try:
        return is_loopback(URL.build(authority=host_header).host or "")
    except ValueError:
        return False


def _hash_token(token: str) -> bytes:
    """Digests have a fixed length, so the comparison time does not reveal the token's length."""
    return hashlib.sha256(token.strip().encode(errors="surrogateescape")).digest()


def _hash_secret(secret: SecretStr | None) -> bytes:
    """Return the digest of `secret`, or `b""` if it is unset or blank."""
    token = secret.get_secret_value().strip() if secret else ""
    return _hash_token(token) if token else b""
