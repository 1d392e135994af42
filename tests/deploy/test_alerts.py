import re
import subprocess

import pytest
import yaml

from dishstream.events.topics import Role
from dishstream.monitoring.metrics import Metrics
from tests.support.compose import DEPLOY, ROOT

PROMETHEUS_DIRECTORY = DEPLOY / "prometheus"
[RULE_GROUP] = yaml.safe_load((PROMETHEUS_DIRECTORY / "alerts.yml").read_text())["groups"]
DECLARED_METRICS = set(re.findall(r"^# TYPE (\w+)", Metrics(Role.TEXT).render().decode(), re.MULTILINE))


@pytest.mark.parametrize(
    "command", ["check config --syntax-only prometheus.yml", "test rules alerts.test.yml"]
)
def test_promtool_passes(promtool, command):
    completed = subprocess.run(
        [promtool, *command.split()], cwd=PROMETHEUS_DIRECTORY, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr


@pytest.mark.parametrize("rule", RULE_GROUP["rules"], ids=lambda rule: rule["alert"])
def test_alert_uses_declared_metrics_and_has_tests_and_runbook_section(rule):
    assert set(re.findall(r"dishstream_\w+", rule["expr"])) <= DECLARED_METRICS
    tests = yaml.safe_load((PROMETHEUS_DIRECTORY / "alerts.test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"] if case["alertname"] == rule["alert"]]
    assert {"exp_alerts" in case for case in cases} == {True, False}
    page, _, anchor = rule["annotations"]["runbook"].partition("#")
    assert anchor == rule["alert"].lower()
    assert f"# {rule['alert']}\n" in (ROOT / page).read_text()


def test_docs_list_exactly_the_declared_metrics():
    documented = re.findall(
        r"^\| `([a-z_]+)(?:\{.*\})?` \| (?:counter|gauge|histogram)",
        (ROOT / "docs/monitoring.md").read_text(),
        re.MULTILINE,
    )
    assert {f"dishstream_{name}" for name in documented} == DECLARED_METRICS
