"""The route declaration that the router, the authorizer and the OpenAPI document share."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from dishstream.events.serialization.duplicate_keys import check_unique_keys
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.responses import HttpError


@dataclass(frozen=True)
class Route:
    """The docstring of `handler` is the route's OpenAPI summary."""

    method: str
    path: str
    handler: Handler
    _: KW_ONLY
    # Public: generated clients derive their method names from it.
    operation_id: str
    access_level: AccessLevel
    # Body types by media type: a type that pydantic can describe, `str` for text or `bytes` for a file.
    request_types: Mapping[str, Any] = field(default_factory=dict)
    response_types: Mapping[str, Any] = field(default_factory=dict)
    query_model: type[BaseModel] | None = None
    status: int = 200


class SourceQuery(BaseModel):
    source: str = Field(default="", description="Empty selects every source.")
    no_source: bool = Field(default=False, description="Selects the records that have no source instead.")

    def get_source_filter(self) -> str | None:
        return "" if self.no_source else self.source or None


def parse_query[Model: BaseModel](request: web.Request, model: type[Model]) -> Model:
    """Validate the query string against `model`. List fields accept repeated and comma-separated values."""
    fields: dict[str, Any] = dict(request.query)
    for name, field_info in model.model_fields.items():
        if field_info.default == []:
            fields[name] = [item for value in request.query.getall(name, []) for item in value.split(",")]
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise convert_validation_error(error) from None


async def parse_body[Model: BaseModel](request: web.Request, model: type[Model]) -> Model:
    """Validate a small JSON body against `model`. An empty body is an empty object."""
    text = await request.read() or b"{}"
    try:
        body = model.model_validate_json(text)
    except ValidationError as error:
        raise convert_validation_error(error) from None
    check_unique_keys(text, from_json(text))
    return body


def convert_validation_error(error: ValidationError) -> HttpError:
    first_error = error.errors()[0]
    detail = ": ".join([*map(str, first_error["loc"]), first_error["msg"].removeprefix("Value error, ")])
    return HttpError(400, "invalid_request", detail)
