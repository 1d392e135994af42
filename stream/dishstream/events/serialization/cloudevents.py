"""CloudEvents 1.0 unwrapping, and propagation of trace headers from a record to its outputs."""

import base64
from typing import Any

import orjson

from dishstream import limits
from dishstream.errors import RecordRejectedError
from dishstream.events.serialization.duplicate_keys import check_unique_keys
from dishstream.events.serialization.json import dump_json, load_json
from dishstream.events.topics import Headers

_STRUCTURED_CONTENT_TYPE = b"application/cloudevents"
_W3C_HEADERS = ("traceparent", "tracestate")
_TRACE_HEADERS = frozenset(
    (
        *_W3C_HEADERS,
        "baggage",
        "b3",
        "x-b3-traceid",
        "x-b3-spanid",
        "x-b3-parentspanid",
        "x-b3-sampled",
        "x-b3-flags",
    )
)
# Binary-mode header names of the tracing extension, in the Kafka (`ce_`) and HTTP (`ce-`) bindings.
_EXTENSION_HEADERS = {f"ce{separator}{name}": name for name in _W3C_HEADERS for separator in "_-"}


def extract_payload(value: bytes, headers: Headers) -> bytes:
    """Return the record inside a structured CloudEvent, or `value` itself for binary mode and plain JSON.

    An envelope is never a valid record, so a caller may skip this for a value that parsed successfully.
    """
    envelope = _parse_envelope(value)
    if envelope is None:
        if _has_structured_content_type(headers) and len(value) <= limits.MAX_RECORD_BYTES:
            raise _make_envelope_error("a structured CloudEvent must be one JSON object with a specversion")
        return value
    check_unique_keys(value, envelope)
    if envelope["specversion"] != "1.0":
        raise _make_envelope_error(f'specversion must be "1.0", got {envelope["specversion"]!r:.40}')
    data, encoded = envelope.get("data"), envelope.get("data_base64")
    if (data is None) == (encoded is None):
        raise _make_envelope_error("a CloudEvent must contain its record in either data or data_base64")
    if encoded is not None:
        try:
            return base64.b64decode(encoded, validate=True)
        except (TypeError, ValueError):
            raise _make_envelope_error("data_base64 is not base64") from None
    try:
        # Some SDKs store pre-serialised JSON in `data` as a string.
        return data.encode() if isinstance(data, str) else dump_json(data)
    except orjson.JSONEncodeError:
        raise _make_envelope_error("data is nested too deeply") from None


def extract_trace_headers(headers: Headers, envelope: bytes | None = None) -> Headers:
    """Return only the trace headers. Pass `envelope` to include those in a structured CloudEvent's body."""
    trace: dict[str, bytes] = {}
    if envelope is not None and (fields := _parse_envelope(envelope)):
        trace = {name: fields[name].encode() for name in _W3C_HEADERS if isinstance(fields.get(name), str)}
    for raw_name, value in headers:
        name = raw_name.lower()
        if name in _TRACE_HEADERS:
            trace[name] = value
        elif name in _EXTENSION_HEADERS:
            # The transport header identifies the latest hop, so it takes precedence.
            trace.setdefault(_EXTENSION_HEADERS[name], value)
    return [
        (name, value) for name, value in trace.items() if value and len(value) <= limits.MAX_REFERENCE_CHARS
    ]


def _parse_envelope(value: bytes) -> dict[str, Any] | None:
    if len(value) > limits.MAX_RECORD_BYTES or b'"specversion"' not in value:
        return None
    try:
        fields = load_json(value)
    except orjson.JSONDecodeError:
        return None
    return fields if isinstance(fields, dict) and "specversion" in fields else None


def _has_structured_content_type(headers: Headers) -> bool:
    return any(
        name.lower() == "content-type" and value and value.lower().startswith(_STRUCTURED_CONTENT_TYPE)
        for name, value in headers
    )


def _make_envelope_error(detail: str) -> RecordRejectedError:
    return RecordRejectedError("invalid_record", detail)
