import json

import yaml

from deploy.grafana.dashboard import DASHBOARD_PATH, render_dashboard
from tests.support.compose import DEPLOY, ROOT


def test_committed_dashboard_is_up_to_date():
    assert DASHBOARD_PATH.read_text() == render_dashboard(), "run deploy/grafana/dashboard.py"


def test_first_row_has_four_summary_panels():
    panels = json.loads(DASHBOARD_PATH.read_text())["panels"]
    assert [panel["title"] for panel in panels if panel["gridPos"]["y"] == 0] == [
        "Is it flowing?",
        "Is it right?",
        "Has the data changed?",
        "Is it forgetting?",
    ]


def test_grafana_provider_path_matches_dashboard_mount():
    grafana = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["grafana"]
    [provider] = yaml.safe_load((DEPLOY / "grafana/provisioning/dashboards/dishstream.yml").read_text())[
        "providers"
    ]
    directory = provider["options"]["path"]
    assert f"./{DASHBOARD_PATH.parent.relative_to(ROOT)}:{directory}:ro" in grafana["volumes"]
    assert (
        grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
        == f"{directory}/{DASHBOARD_PATH.name}"
    )
