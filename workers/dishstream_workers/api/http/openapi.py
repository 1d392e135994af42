"""The OpenAPI document, generated from the routes and the event models."""

import inspect
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import JSON, Problem
from dishstream_workers.api.http.route import Route

# Events are serialized without default values, so responses match the validation schema.
_SCHEMA_MODE: JsonSchemaMode = "validation"


def build_document(routes: Sequence[Route]) -> dict[str, Any]:
    body_types: list[Any] = [Problem]
    for route in routes:
        body_types += [*route.request_types.values(), *route.response_types.values()]
    schemas_by_key, definitions = TypeAdapter.json_schemas(
        [(body_type, _SCHEMA_MODE, TypeAdapter(body_type)) for body_type in dict.fromkeys(body_types)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {body_type: schema for (body_type, _), schema in schemas_by_key.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _build_operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "dishstream",
            "version": version("dishstream"),
            "description": "For JSON Lines and server-sent events, a schema describes one line or one event.",
        },
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "DISHSTREAM_TOKEN, if it is set.",
                },
                "reviewer": {"type": "http", "scheme": "bearer", "description": "DISHSTREAM_REVIEWER_TOKEN."},
            },
        },
    }


def _build_operation(route: Route, schemas: Mapping[Any, Any]) -> dict[str, Any]:
    def build_content(body_types: Mapping[str, Any]) -> dict[str, Any]:
        return {media_type: {"schema": schemas[body_type]} for media_type, body_type in body_types.items()}

    responses = {
        str(route.status): {"description": "Success.", "content": build_content(route.response_types)},
        "default": {
            "description": "Error. Statuses 429 and 503 include a Retry-After header.",
            "content": build_content({JSON: Problem}),
        },
    }
    if route.path.startswith("/health/"):
        responses["503"] = {"description": "Unhealthy.", "content": build_content(route.response_types)}
    operation: dict[str, Any] = {
        "operationId": route.operation_id,
        "summary": inspect.getdoc(route.handler),
        "parameters": _build_parameters(route),
        "responses": responses,
        "security": {
            AccessLevel.PUBLIC: [],
            AccessLevel.CLIENT: [{"token": []}, {"reviewer": []}],
            AccessLevel.REVIEWER: [{"reviewer": []}],
        }[route.access_level],
    }
    if route.request_types:
        operation["requestBody"] = {"content": build_content(route.request_types)}
    return operation


def _build_parameters(route: Route) -> list[dict[str, Any]]:
    path_parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    query_schema = route.query_model.model_json_schema() if route.query_model else {}
    query_parameters = [
        {"name": name, "in": "query", "required": name in query_schema.get("required", ()), "schema": schema}
        for name, schema in query_schema.get("properties", {}).items()
    ]
    return [*path_parameters, *query_parameters]
