"""The cluster deployment's registry store: one Redis hash per table.

Redis executes one command at a time, so a large value is first uploaded in chunks to a list, which expires
unless the write that references it succeeds. A hash field holds either `=` and an inline value, or `>` and a
pointer to such a list.
"""

import hashlib
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dishstream.errors import DishstreamError, ServiceUnavailableError
from dishstream.registry.base import TableKey
from dishstream.settings import Settings
from dishstream.utils.tls import get_certificate_advice

_CHUNK_BYTES = 1 << 20
_UPLOAD_TTL_SECONDS = 300
_TIMEOUT_SECONDS = 10
_ABSENT = b""
_INLINE = b"="
_POINTER = b">"
# Pointer layout: `>`, a 64-digit hex digest, an 8-digit chunk count, and the key of the chunk list.
_DIGEST_END = 65
_COUNT_END = 73

# ARGV: the number of preconditions, then (hash, key, field) for each precondition and for each change.
# KEYS: every hash and chunk list that it accesses. Only the script can tell which lists a write replaces, so
# it returns any that are not declared, without writing.
_WRITE_SCRIPT = f"""
local function chunk_list(field)
  if field and field:sub(1, 1) == '>' then return field:sub({_COUNT_END + 1}) end
end
local first_change = 2 + 3 * tonumber(ARGV[1])
for i = 2, first_change - 1, 3 do
  local actual = redis.call('HGET', ARGV[i], ARGV[i + 1]) or ''
  if chunk_list(actual) then actual = actual:sub(1, {_DIGEST_END}) end
  if actual ~= ARGV[i + 2] then return 0 end
end
local declared, undeclared = {{}}, {{}}
for _, key in ipairs(KEYS) do declared[key] = true end
for i = first_change, #ARGV, 3 do
  local old = chunk_list(redis.call('HGET', ARGV[i], ARGV[i + 1]))
  if old and not declared[old] then table.insert(undeclared, old) end
end
if #undeclared > 0 then return undeclared end
for i = first_change, #ARGV, 3 do
  local list = chunk_list(ARGV[i + 2])
  if list and redis.call('LLEN', list) ~= tonumber(ARGV[i + 2]:sub({_DIGEST_END + 1}, {_COUNT_END})) then
    return redis.error_reply('the chunks of a value expired or were evicted during the write')
  end
end
for i = first_change, #ARGV, 3 do
  local old, new = chunk_list(redis.call('HGET', ARGV[i], ARGV[i + 1])), ARGV[i + 2]
  if new == '' then redis.call('HDEL', ARGV[i], ARGV[i + 1])
  else redis.call('HSET', ARGV[i], ARGV[i + 1], new) end
  if chunk_list(new) then redis.call('PERSIST', chunk_list(new)) end
  if old then redis.call('UNLINK', old) end
end
return 1
"""
# A write whose reply was lost may have succeeded. Its chunk list then has no TTL and must be kept.
_DISCARD_SCRIPT = "if redis.call('TTL', KEYS[1]) >= 0 then redis.call('UNLINK', KEYS[1]) end"


class RedisStore:
    def __init__(self, settings: Settings) -> None:
        self._prefix = settings.prefix
        self._client = _create_client(settings)
        self._write_script = self._client.register_script(_WRITE_SCRIPT)

    def get(self, table: str, key: str) -> bytes | None:
        with _translate_errors():
            return self._resolve_value(table, key, self._client.hget(self._get_hash_key(table), key))

    def keys(self, table: str) -> list[str]:
        with _translate_errors():
            return [key.decode() for key in self._client.hkeys(self._get_hash_key(table))]

    def items(self, table: str) -> dict[str, bytes]:
        with _translate_errors():
            fields = {
                key.decode(): field for key, field in self._client.hgetall(self._get_hash_key(table)).items()
            }
            values = {key: self._resolve_value(table, key, field) for key, field in fields.items()}
        return {key: value for key, value in values.items() if value is not None}

    def write(
        self, changes: Mapping[TableKey, bytes | None], expect: Mapping[TableKey, bytes | None] | None = None
    ) -> bool:
        arguments: list[Any] = [len(expect or {})]
        keys: list[Any] = list({self._get_hash_key(table) for table, _ in (*changes, *(expect or ()))})
        for (table, key), value in (expect or {}).items():
            arguments += [self._get_hash_key(table), key, _encode_field(value)]
        with _translate_errors(), ExitStack() as cleanup:
            for (table, key), value in changes.items():
                field = _encode_field(value)
                if value and field.startswith(_POINTER):
                    list_key = f"{self._prefix}:pieces:{uuid.uuid4().hex}"
                    keys.append(list_key)
                    cleanup.callback(self._client.eval, _DISCARD_SCRIPT, 1, list_key)
                    field += f"{self._upload_chunks(list_key, value):08}{list_key}".encode()
                arguments += [self._get_hash_key(table), key, field]
            while isinstance(result := self._write_script(keys, arguments), list):
                keys += result
            written = bool(result)
            if written:
                cleanup.pop_all()
        return written

    def close(self) -> None:
        self._client.close()

    def _get_hash_key(self, table: str) -> str:
        return f"{self._prefix}:table:{table}"

    def _upload_chunks(self, list_key: str, value: bytes) -> int:
        """Append `value` in chunks to the expiring list `list_key`, and return the chunk count."""
        starts = range(0, len(value), _CHUNK_BYTES)
        for start in starts:
            chunk = memoryview(value)[start : start + _CHUNK_BYTES]
            self._client.pipeline().rpush(list_key, chunk).expire(list_key, _UPLOAD_TTL_SECONDS).execute()
        return len(starts)

    def _resolve_value(self, table: str, key: str, field: bytes | None) -> bytes | None:
        while field and field.startswith(_POINTER):
            chunk_count, list_key = int(field[_DIGEST_END:_COUNT_END]), field[_COUNT_END:]
            chunks = [self._client.lindex(list_key, index) for index in range(chunk_count)]
            if None not in chunks:
                return b"".join(chunks)
            # The value was replaced during the read or, if the pointer is unchanged, its chunks were evicted.
            previous_field, field = field, self._client.hget(self._get_hash_key(table), key)
            if field == previous_field:
                return None
        return None if field is None else field[1:]


def _encode_field(value: bytes | None) -> bytes:
    if value is None:
        return _ABSENT
    if len(value) <= _CHUNK_BYTES:
        return _INLINE + value
    return _POINTER + hashlib.sha256(value).hexdigest().encode()


def _create_client(settings: Settings) -> Any:
    url = settings.redis.get_secret_value() if settings.redis else ""
    if settings.redis_ca_file and not url.startswith("rediss://"):
        raise DishstreamError("DISHSTREAM_REDIS_CA_FILE requires DISHSTREAM_REDIS to start with rediss://")
    tls_options = {"ssl_ca_certs": str(settings.redis_ca_file)} if settings.redis_ca_file else {}
    try:
        url_parts = urlsplit(url)
        # An unescaped / ? or # would make part of the password parse as the host, which errors display.
        if "@" in url_parts.path + url_parts.query + url_parts.fragment or not (
            url_parts.hostname or url_parts.scheme == "unix"
        ):
            raise ValueError
        return redis.Redis.from_url(
            url,
            protocol=2,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            # A conditional write that is retried after a lost reply would conflict with itself.
            retry=Retry(NoBackoff(), 0),
            **tls_options,
        )
    except ValueError:
        raise DishstreamError(
            "DISHSTREAM_REDIS must have the form redis[s]://[user:password@]host:6379/0, with the password "
            "percent-encoded"
        ) from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        # A pipeline error message begins with the command and its data, which are removed here.
        cause = " ".join(str(error).rpartition("caused error:")[2].split()).rstrip(".")
        advice = get_certificate_advice(cause, "DISHSTREAM_REDIS_CA_FILE")
        raise ServiceUnavailableError(
            f"cannot use Redis ({cause}); {advice or 'check the server and DISHSTREAM_REDIS'}"
        ) from error
