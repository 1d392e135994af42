import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from dishstream.deployment import connect
from dishstream.errors import RecordRejectedError
from dishstream.events.serialization.json import build_dead_letter
from dishstream.events.topics import Topic
from dishstream.log.base import read_all
from dishstream.operations.dead_letters import replay_retryable
from dishstream.settings import Settings
from dishstream_workers.cli import main
from harness.commands import (
    DISHSTREAM_COMMAND,
    ROOT,
    read_topic,
    run_command,
    run_json_command,
    write_records,
)
from harness.deployment import Deployment

DOC_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DAL = {"id": "a", "item_name": "Dal", "type": "veg", "source": "canteen"}


def list_command_paths(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from list_command_paths(command.get_command(context, name), (*path, name))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_heading_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_help_has_example():
    for path in list_command_paths():
        result = CliRunner().invoke(main, [*path, "--help"])
        assert result.exit_code == 0, path
        assert " ".join(["dishstream", *path]) in result.output.partition("Example")[2], path


def test_docs_list_every_command():
    table = (ROOT / "docs/commands.md").read_text()
    assert [
        path for path in list_command_paths() if path and not re.search(rf"[`| ]{path[-1]}\b", table)
    ] == []


def test_docs_list_exactly_the_settings():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(first_cells))) == {name.upper() for name in Settings.model_fields}


def test_relative_doc_links_resolve():
    broken = []
    for page in DOC_PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (
                anchor and target.suffix == ".md" and anchor not in list_heading_anchors(target)
            ):
                broken.append(f"{page.name}: {link}")
    assert broken == []


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--name", "Prawn Curry"]])
def test_quick_commands_import_no_training_library(embedded, arguments):
    command = [sys.executable, "-X", "importtime", *DISHSTREAM_COMMAND[1:], *arguments]
    result = subprocess.run(command, env=embedded.env, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "click" in imported
    assert not imported & {"torch", "river", "sklearn", "faust"}


@pytest.mark.parametrize(
    "arguments",
    [["predict"], ["predict", "-", "--output", "a.json"], ["rebuild", "--since", "1h", "--until", "2h"]],
)
def test_usage_error_exits_with_status_2(embedded, arguments):
    assert CliRunner(env=embedded.variables).invoke(main, arguments).exit_code == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_device_reports_one_line_error(embedded):
    with Path("/dev/full").open("wb") as full_device:
        result = subprocess.run(
            [*DISHSTREAM_COMMAND, "models", "list"],
            env=embedded.env,
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert result.returncode != 0
    assert result.stderr.splitlines()[0] == "Error: No space left on device"


def test_learn_reports_worker_model_load_error(tmp_path):
    broken = Deployment.create(tmp_path / "home", lexicon=tmp_path / "missing.toml")
    result = run_command(
        broken, "learn", write_records(tmp_path / "menu.jsonl", [DAL]), expected_status=1, timeout=300
    )
    assert "Error: cannot read the lexicon file" in result.stderr
    assert "Traceback" not in result.stderr


def test_learn_warns_about_excluded_source(embedded, tmp_path):
    run_command(embedded, "rebuild", "--without-source", "canteen")
    result = run_command(embedded, "learn", write_records(tmp_path / "menu.jsonl", [DAL]))
    assert "Source 'canteen' is excluded from training" in result.stderr


def test_withdraw_removes_correction_and_delists_dish(embedded, tmp_path):
    menu = write_records(tmp_path / "menu.jsonl", [DAL | {"item_name": "Fish Fry"}])
    run_command(embedded, "publish", "--corrections", menu)
    run_command(embedded, "withdraw", "--corrections", "a")
    [prediction] = run_json_command(embedded, "predict", menu)
    assert prediction["labels"]["type"]["value"] == "non_veg"

    run_command(embedded, "withdraw", "b", " ", expected_status=1)
    run_command(embedded, "withdraw", "a")
    with connect(embedded.settings) as deployment:
        assert read_topic(deployment.log, Topic.DISHES) == [("a", None)]


def test_retryable_dead_letter_is_replayed_once_with_headers(embedded):
    message = b"p", b'{"image": "late.jpg"}', [("traceparent", b"00-1-2-01")]
    with connect(embedded.settings) as deployment:
        log = deployment.log
        log.append(Topic.IMAGES, [message])
        [batch] = read_all(log, Topic.IMAGES)
        errors = (
            RecordRejectedError("photo_missing", "not yet", retryable=True),
            RecordRejectedError("invalid_record", "never"),
        )
        log.append(
            Topic.DEAD_LETTERS, [build_dead_letter(batch, batch.records[0], error) for error in errors]
        )

        assert [replay_retryable(log, deployment.versions.store) for _ in range(2)] == [1, 0]
        [batch] = read_all(log, Topic.IMAGES)
        assert [(record.key, record.value, list(record.headers)) for record in batch.records] == [message] * 2


def test_predict_preserves_order_and_outputs_all_rows_before_read_error(embedded, tmp_path):
    records = [{"id": str(index), "item_name": "Dal" if index % 3 else "Ham"} for index in range(45_000)]
    records[24_500] = {"id": "nameless", "item_name": ""}
    long_file = write_records(tmp_path / "long.jsonl", records)
    truncated_file = tmp_path / "truncated.jsonl.gz"
    truncated_file.write_bytes(gzip.compress(b'{"item_name": "Dal"}')[:-4])
    result = run_command(embedded, "predict", "--only", "type", long_file, truncated_file, expected_status=1)
    predictions = [
        (prediction["id"], prediction["labels"]["type"]["best"])
        for prediction in map(json.loads, result.stdout.splitlines())
    ]
    assert predictions == [
        (str(index), "veg" if index % 3 else "non_veg") for index in range(45_000) if index != 24_500
    ]
    assert "line 24501" in result.stderr and "truncated.jsonl.gz is damaged" in result.stderr
