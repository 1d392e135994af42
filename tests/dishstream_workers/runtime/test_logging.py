import json
import subprocess
import sys

PREAMBLE = """
import logging, structlog, warnings
from dishstream.settings import Settings
from dishstream_workers.runtime.logging import configure_logging
configure_logging(Settings())
logger = structlog.get_logger()
"""


def capture_logs(code, **settings):
    """Return the standard error of `code`. Logging configuration is global, so it runs in a subprocess."""
    env = {f"DISHSTREAM_{name.upper()}": value for name, value in settings.items()}
    completed = subprocess.run(
        [sys.executable, "-c", PREAMBLE + code], env=env, capture_output=True, text=True
    )
    assert (completed.returncode, completed.stdout) == (0, "")
    return completed.stderr


def test_application_and_library_logs_are_json_and_filtered_by_level():
    code = """
logger.debug("detail")
logger.info("started", role="text", name="two\\nlines")
logging.getLogger("library").info("verbose")
logging.getLogger("library").warning("low on %s", "disk")
logging.getLogger("aiokafka.conn").error("retrying")
"""
    application_line, library_line = map(json.loads, capture_logs(code).splitlines())
    assert application_line.items() >= {"event": "started", "level": "info", "name": "two\nlines"}.items()
    assert library_line.items() >= {"event": "low on disk", "level": "warning", "logger": "library"}.items()
    assert application_line["timestamp"].endswith("Z")


def test_secrets_are_redacted_in_all_fields():
    code = """
logger.info("token hush-1", more={"passwords": ["hush-2", "hush/3"]}, url="https://a:hush-4@x.test/p.jpg?s=hush-5")
try:
    raise ValueError("redis://:hush%2F3@db.test:6379")
except ValueError:
    logging.getLogger("library").exception("failed")
"""
    text = capture_logs(
        code, token="hush-1", kafka_password="hush-2", kafka="k.test:1", redis="redis://:hush%2F3@db.test"
    )
    assert "hush" not in text
    assert "x.test/p.jpg" in text
    assert "ValueError" in text


def test_text_format_escapes_control_characters():
    text = capture_logs('logger.warning("drift", source="a\\x1b[2J\\nb")', log_format="text")
    assert "drift" in text
    assert "\x1b" not in text
    assert len(text.splitlines()) == 1


def test_uncaught_exception_is_logged_as_one_redacted_line():
    code = "import threading; threading.Thread(target=int, args=['hush']).start()"
    line = json.loads(capture_logs(code, token="hush"))
    assert line["level"] == "critical"
    assert line["exception"].endswith("base 10: '***'")
