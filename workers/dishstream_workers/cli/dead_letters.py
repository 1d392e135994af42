from typing import BinaryIO

import click

from dishstream_workers.cli.common import ErrorReporter, open_deployment, print_status, write_lines


@click.group("dead-letters")
def command() -> None:
    """List and replay the records that could not be processed.

    \b
    Example:
      dishstream dead-letters list
    """


@command.command("list")
@click.option("--reason", help="List only dead letters with this reason, such as invalid_json.")
def list_dead_letters(reason: str | None) -> None:
    """Print the dead letters as JSON Lines.

    \b
    Example:
      dishstream dead-letters list --reason invalid_record > letters.jsonl
    """
    from dishstream.operations.dead_letters import read_dead_letters

    for letter in read_dead_letters(open_deployment().log):
        if reason in (None, letter.reason):
            write_lines([letter.model_dump_json(exclude_none=True).encode()])


@command.command("replay")
@click.argument("file", type=click.File("rb"), required=False)
def replay_dead_letters(file: BinaryIO | None) -> None:
    """Republish the retryable dead letters that were not yet replayed, or those in FILE.

    FILE holds lines from `list`, with each `value` corrected.

    \b
    Example:
      dishstream dead-letters replay letters.jsonl
    """
    from dishstream.errors import RecordRejectedError
    from dishstream.operations import dead_letters

    deployment, errors = open_deployment(), ErrorReporter()
    if file is None:
        record_count = dead_letters.replay_retryable(deployment.log, deployment.versions.store)
    else:
        records = []
        for line_number, line in enumerate(file, start=1):
            try:
                records += (
                    [dead_letters.extract_original_record(dead_letters.DEAD_LETTER_PARSER.parse(line))]
                    if line.strip()
                    else []
                )
            except RecordRejectedError as error:
                errors.report(f"{file.name}, line {line_number}: {error}")
        record_count = dead_letters.publish_records(deployment.log, records)
    print_status(f"Republished {record_count:,} records.")
    errors.raise_if_any()
