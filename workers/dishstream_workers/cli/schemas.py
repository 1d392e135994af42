import json
from pathlib import Path
from typing import Any

import click

from dishstream_workers.cli.common import initialize_settings, print_status


@click.command("schemas")
@click.argument("name", required=False)
@click.option(
    "--output", "-o", type=click.Path(file_okay=False, path_type=Path), help="Write files to this directory."
)
def command(name: str | None, output: Path | None) -> None:
    """Print the AsyncAPI document, the OpenAPI document, or an event's JSON Schema.

    NAME is asyncapi (the default), openapi, or an event such as dish or prediction. With --output, the
    default is all of them.

    \b
    Examples:
      dishstream schemas prediction
      dishstream schemas --output contracts
    """
    from dishstream.events.schemas import EVENT_MODELS

    names = ("asyncapi", "openapi", *EVENT_MODELS)
    if name is not None and name not in names:
        raise click.ClickException(f"unknown schema {name!r}; choose from {', '.join(names)}")
    prefix = initialize_settings().prefix
    if output is None:
        click.echo(_render_schema(name or "asyncapi", prefix), nl=False)
        return
    output.mkdir(parents=True, exist_ok=True)
    for schema_name in (name,) if name else names:
        path = output / (
            f"{schema_name}.schema.json" if schema_name in EVENT_MODELS else f"{schema_name}.json"
        )
        path.write_text(_render_schema(schema_name, prefix), encoding="utf-8")
        print_status(f"Wrote {path}.")


def _render_schema(name: str, prefix: str) -> str:
    from dishstream.events.schemas import build_asyncapi_document, build_json_schema

    document: dict[str, Any]
    if name == "openapi":
        from dishstream_workers.api.server import build_openapi_document

        document = build_openapi_document()
    else:
        document = build_asyncapi_document(prefix) if name == "asyncapi" else build_json_schema(name)
    return json.dumps(document, indent=2) + "\n"
