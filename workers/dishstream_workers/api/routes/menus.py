"""POST /v1/menus/tag: returns an uploaded spreadsheet with prediction columns."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from pathlib import PureWindowsPath
from typing import Annotated, Literal

import orjson
from aiohttp import web
from aiohttp.helpers import content_disposition_header
from pydantic import AfterValidator, BaseModel, Field

from dishstream.events.inputs import Source
from dishstream.events.labels import normalise_label_name
from dishstream.events.outputs import Prediction
from dishstream.files.options import ReadOptions, normalise_encoding, parse_column_option
from dishstream.registry.legends import LegendRegistry
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.api.http.access import AccessLevel
from dishstream_workers.api.http.bodies import DEFAULT_UPLOAD_NAME, MULTIPART_FORM, BodyReader, RequestBody
from dishstream_workers.api.http.responses import JSON, HttpError, create_json_response
from dishstream_workers.api.http.route import Route, parse_query
from dishstream_workers.api.menu_tagging import MAX_REPORTED_ROWS, TaggedMenu, check_menu_size, tag_menu

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_DEFAULT_NAME = "menu"
_MAX_NAME_CHARS = 100


class MenuQuery(BaseModel):
    source: Source = Field(default="", description="The feed that the dishes come from.")
    ingredients_complete: bool = Field(default=False, description="Each dish lists all of its ingredients.")
    only: list[Annotated[str, AfterValidator(normalise_label_name)]] = Field(
        default=[], description="Predict only these labels, separated by commas."
    )
    column: list[str] = Field(default=[], description="FIELD=HEADING, such as item_name=Gericht. Repeatable.")
    sheet: str = Field(default="", description="The sheet of a workbook, by name or number.")
    encoding: Annotated[str | None, AfterValidator(normalise_encoding)] = None
    output: Literal["csv", "tsv", "xlsx"] | None = Field(default=None, description="Default: as the input.")


class TaggedRow(BaseModel):
    line: int
    item_name: str
    prediction: Prediction


class RejectedRow(BaseModel):
    line: int
    reason: str


class MenuReport(BaseModel):
    """The response if the `Accept` header is `application/json`."""

    file_name: str
    content: str = Field(description="The tagged file, in Base64.")
    dish_count: int
    bad_row_count: int
    dishes: list[TaggedRow] = Field(description=f"The first {MAX_REPORTED_ROWS}.")
    bad_rows: list[RejectedRow] = Field(description=f"The first {MAX_REPORTED_ROWS}.")


class MenuRoutes:
    def __init__(self, predictor: DishPredictor, legends: LegendRegistry, body_reader: BodyReader) -> None:
        self._predictor = predictor
        self._legends = legends
        self._body_reader = body_reader
        # One thread, so that only one menu at a time is expanded in memory.
        self._executor = ThreadPoolExecutor(1, "menus")

    def get_routes(self) -> list[Route]:
        file_types = dict.fromkeys(_MEDIA_TYPES.values(), bytes)
        return [
            Route(
                "POST",
                "/v1/menus/tag",
                self.tag_menu,
                operation_id="tag_menu",
                access_level=AccessLevel.CLIENT,
                request_types=file_types | {MULTIPART_FORM: bytes},
                response_types=file_types | {JSON: MenuReport},
                query_model=MenuQuery,
            )
        ]

    async def tag_menu(self, request: web.Request) -> web.Response:
        """Return a CSV, TSV or XLSX menu with prediction columns added. Nothing is stored or learned."""
        query = parse_query(request, MenuQuery)
        try:
            # Not `query.column`, which is split at commas: a heading may contain one.
            columns = tuple(map(parse_column_option, request.query.getall("column", [])))
        except ValueError as error:
            raise HttpError(400, "invalid_request", f"column: {error}") from None
        is_report_requested = request.headers.get("Accept", "").startswith(JSON)

        def build_response(name: str, content: bytes) -> web.Response:
            options = ReadOptions(
                columns=columns,
                source=query.source or None,
                ingredients_complete=query.ingredients_complete,
                sheet=query.sheet or None,
                encoding=query.encoding,
                stored_legends=self._legends.refresh(),
            )
            menu = tag_menu(self._predictor, name, content, options, query.only, query.output)
            file_name = f"{PureWindowsPath(name).stem}-tagged{menu.suffix}"
            return (_create_report_response if is_report_requested else _create_file_response)(
                menu, file_name
            )

        if request.content_type != MULTIPART_FORM:
            check_menu_size(request.content_length or 0)
        async with self._body_reader.read_body(request) as body:
            return await asyncio.wrap_future(self._executor.submit(build_response, *_get_upload(body)))


def _get_upload(body: RequestBody) -> tuple[str, bytes]:
    """Return the display name and the content of the request's only file."""
    files = [*body.photos.items(), *((DEFAULT_UPLOAD_NAME, part) for part in body.json_parts)]
    if len(files) != 1:
        raise HttpError(400, "invalid_body", f"expected exactly one file, got {len(files)}")
    [(name, content)] = files
    check_menu_size(len(content))
    name = "".join(filter(str.isprintable, PureWindowsPath(name).name))[-_MAX_NAME_CHARS:]
    return (_DEFAULT_NAME if name in ("", DEFAULT_UPLOAD_NAME) else name), content


def _create_file_response(menu: TaggedMenu, file_name: str) -> web.Response:
    headers = {
        "Content-Disposition": content_disposition_header("attachment", filename=file_name),
        "Dishstream-Dish-Count": str(menu.dish_count),
        "Dishstream-Bad-Row-Count": str(menu.bad_row_count),
    }
    return web.Response(body=menu.content, content_type=_MEDIA_TYPES[menu.suffix], headers=headers)


def _create_report_response(menu: TaggedMenu, file_name: str) -> web.Response:
    report = MenuReport(
        file_name=file_name,
        content=base64.b64encode(menu.content).decode(),
        dish_count=menu.dish_count,
        bad_row_count=menu.bad_row_count,
        dishes=[
            TaggedRow(line=line, item_name=item_name, prediction=orjson.loads(prediction))
            for line, item_name, prediction in menu.predictions
        ],
        bad_rows=[
            RejectedRow(line=row.line, reason=row.reason.encode(errors="replace").decode())
            for row in menu.bad_rows
        ],
    )
    return create_json_response(report)
