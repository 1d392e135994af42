import base64
import json

import pytest

from dishstream.errors import RecordRejectedError
from dishstream.events.serialization.cloudevents import extract_payload, extract_trace_headers
from dishstream.events.serialization.json import DISH_PARSER

DISH = b'{"item_name":"Prawn Curry"}'
TRACEPARENT = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
STRUCTURED_HEADERS = [("content-type", b"application/cloudevents+json; charset=UTF-8")]


def build_envelope(**fields):
    return json.dumps(
        {"specversion": "1.0", "id": "1", "source": "/menus", "type": "dish", **fields}
    ).encode()


@pytest.mark.parametrize("headers", [STRUCTURED_HEADERS, []])
@pytest.mark.parametrize(
    "body",
    [{"data": json.loads(DISH)}, {"data": DISH.decode()}, {"data_base64": base64.b64encode(DISH).decode()}],
)
def test_structured_mode_is_unwrapped_with_or_without_content_type(body, headers):
    assert extract_payload(build_envelope(**body), headers) == DISH


@pytest.mark.parametrize("value", [DISH, b"not json", b'{"item_name": "specversion"}', b'["specversion"]'])
def test_binary_mode_and_plain_records_pass_through(value):
    assert (
        extract_payload(value, [("ce_specversion", b"1.0"), ("content-type", b"application/json")]) is value
    )
    assert extract_payload(value, []) is value


def test_envelope_is_not_valid_dish():
    assert isinstance(DISH_PARSER.parse_all([build_envelope(data=json.loads(DISH))])[0], RecordRejectedError)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (build_envelope(), "either data or data_base64"),
        (build_envelope(data={}, data_base64=""), "either data or data_base64"),
        (build_envelope(data_base64="*"), "not base64"),
        (build_envelope(data_base64=7), "not base64"),
        (build_envelope(specversion="0.3", data={}), "specversion"),
        (b"[" + build_envelope(data={}) + b"]", "one JSON object"),
    ],
)
def test_invalid_envelope_error_states_cause(value, message):
    with pytest.raises(RecordRejectedError, match=message):
        extract_payload(value, STRUCTURED_HEADERS)


def test_only_trace_headers_are_propagated():
    headers = [
        ("Traceparent", TRACEPARENT),
        ("authorization", b"secret"),
        ("ce_id", b"1"),
        ("tracestate", b"a=1"),
    ]
    assert extract_trace_headers(headers) == [("traceparent", TRACEPARENT), ("tracestate", b"a=1")]


def test_cloudevent_trace_is_propagated_unless_transport_header_is_present():
    assert extract_trace_headers([("ce_traceparent", TRACEPARENT)]) == [("traceparent", TRACEPARENT)]
    assert extract_trace_headers(STRUCTURED_HEADERS, build_envelope(traceparent=TRACEPARENT.decode())) == [
        ("traceparent", TRACEPARENT)
    ]
    assert extract_trace_headers([("ce_traceparent", b"first"), ("traceparent", TRACEPARENT)]) == [
        ("traceparent", TRACEPARENT)
    ]
