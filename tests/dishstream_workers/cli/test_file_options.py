import click
import pytest
from click.testing import CliRunner

from dishstream.files.options import ReadOptions
from dishstream_workers.cli.file_options import file_options


def parse_options(*arguments, labels=True):
    received = []

    @click.command()
    @file_options(labels=labels)
    def command(options):
        received.append(options)

    result = CliRunner().invoke(command, arguments)
    return received[0] if received else result.output


def test_options_are_collected_into_read_options():
    arguments = (
        "--column name=Gericht --column Inhalt=ingredients --label Cuisine --label type=Art --veg-is 0"
    )
    assert parse_options(*arguments.split(), "--encoding", "Windows-1251") == ReadOptions(
        columns=(("item_name", "Gericht"), ("ingredients", "Inhalt")),
        labels=(("cuisine", "Cuisine"), ("type", "Art")),
        veg_is=0,
        encoding="cp1251",
    )
    assert parse_options(labels=False) == ReadOptions(needs_labels=False)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--column", "Gericht"], "FIELD=HEADING"),
        (["--column", "price=Preis"], "one of item_name"),
        (["--label", "="], "LABEL=HEADING"),
        (["--encoding", "zip"], "not a text encoding"),
    ],
)
def test_invalid_option_reports_expected_format(arguments, expected_message):
    assert expected_message in parse_options(*arguments)
