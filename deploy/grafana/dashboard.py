"""Builds the Grafana dashboard. After a change, run this file to write dashboards/dishstream.json."""

from collections.abc import Mapping
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    LegendDisplayMode,
    LegendPlacement,
    SortOrder,
    TooltipDisplayMode,
    VizOrientation,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    DynamicConfigValue,
    Threshold,
    ThresholdsConfig,
    ThresholdsMode,
)

DASHBOARD_PATH = Path(__file__).parent / "dashboards/dishstream.json"
_DATASOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_PERCENT, _PER_SECOND = "percentunit", "suffix:/s"
_RESULTS = 'dishstream_records_out_total{topic=~"predictions|ingredients"}'

# A caption, a query, a unit, and the colour of each threshold.
type _Statistic = tuple[str, str, str, Mapping[float, str]]


def _format_rate(counter: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({counter}[$__rate_interval]))"


def _format_quantiles(histogram: str) -> dict[str, str]:
    buckets = _format_rate(f"dishstream_{histogram}_bucket", "role, le")
    return {f"{{{{role}}}} p{p}": f"histogram_quantile({p / 100}, {buckets}) >= 0" for p in (50, 99)}


def _build_query(index: int, legend: str, expression: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(_DATASOURCE).ref_id(ascii_uppercase[index])
    return query.expr(expression).legend_format(legend)


def _build_stat_panel(title: str, description: str, *statistics: _Statistic) -> stat.Panel:
    panel = (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(_DATASOURCE)
        .span(6)
        .height(6)
        .orientation(VizOrientation.HORIZONTAL)
        .color_mode(BigValueColorMode.VALUE)
        .graph_mode(BigValueGraphMode.NONE)
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .no_value("Nothing measured yet")
    )
    for index, (caption, expression, unit, colours) in enumerate(statistics):
        # Grafana's lowest step has no value.
        steps = [Threshold(value=value or None, color=colour) for value, colour in colours.items()]
        panel.with_target(_build_query(index, caption, expression).instant()).override_by_query(
            ascii_uppercase[index],
            [
                DynamicConfigValue("unit", unit),
                DynamicConfigValue("thresholds", ThresholdsConfig(ThresholdsMode.ABSOLUTE, steps)),
            ],
        )
    return panel


def _build_chart(title: str, description: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(_DATASOURCE)
        .span(8)
        .height(8)
        .unit(unit)
        .min(0)
        .legend(legend.show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI).sort(SortOrder.DESCENDING))
    )
    for index, (caption, expression) in enumerate(queries.items()):
        panel.with_target(_build_query(index, caption, expression).range())
    return panel


def _build_summary_panels() -> list[stat.Panel]:
    neutral, red_if_nonzero = {0.0: "text"}, {0.0: "green", 1: "red"}
    accuracy = {0.0: "red", 0.8: "orange", 0.9: "green"}
    return [
        _build_stat_panel(
            "Is it flowing?",
            "A worker is unhealthy when it is stalled, is not ready, or cannot reach the log.",
            ("Results", _format_rate(_RESULTS), _PER_SECOND, neutral),
            ("Lag", "sum(max by (role, topic) (dishstream_lag_records))", "short", neutral),
            (
                "Unhealthy workers",
                "sum(clamp_max(dishstream_stalled + 2 - dishstream_ready - dishstream_log_up, 1))",
                "none",
                red_if_nonzero,
            ),
        ),
        _build_stat_panel(
            "Is it right?",
            "Accuracy on the latest labelled dishes, each predicted before it was learned.",
            ("Mean label", 'avg(dishstream_accuracy_ratio{part="text"})', _PERCENT, accuracy),
            ("Worst label", 'min(dishstream_accuracy_ratio{part="text"})', _PERCENT, accuracy),
        ),
        _build_stat_panel(
            "Has the data changed?",
            "The console and the logs describe the change. A score of 100% raises an alarm.",
            (
                "Alarms in the last hour",
                "round(sum(increase(dishstream_drift_alarms_total[1h])))",
                "none",
                {0: "green", 1: "orange"},
            ),
            ("Highest score", "max(dishstream_drift_score)", _PERCENT, {0: "green", 0.75: "orange"}),
        ),
        _build_stat_panel(
            "Is it forgetting?",
            "Best minus current anchor accuracy, for the worst source and class.",
            (
                "Worst loss",
                "max(dishstream_forgetting_ratio)",
                _PERCENT,
                {0: "green", 0.05: "orange", 0.15: "red"},
            ),
            ("Parts refused", "sum(max by (part) (dishstream_gate_refusing))", "none", red_if_nonzero),
        ),
    ]


def _build_flow_charts() -> list[timeseries.Panel]:
    by_topic = "{{role}}: {{topic}}"
    return [
        _build_chart(
            "Records in",
            "Consumed from each topic.",
            _PER_SECOND,
            {by_topic: _format_rate("dishstream_records_in_total", "role, topic")},
        ),
        _build_chart(
            "Records out",
            "Produced to each topic.",
            _PER_SECOND,
            {by_topic: _format_rate("dishstream_records_out_total", "role, topic")},
        ),
        _build_chart(
            "Lag",
            "Uncommitted records.",
            "short",
            {by_topic: "max by (role, topic) (dishstream_lag_records)"},
        ),
        _build_chart(
            "Latency",
            "From a record's publication to its outputs.",
            "s",
            _format_quantiles("latency_seconds"),
        ),
        _build_chart(
            "Queue time",
            "From publication to consumption. If it is high, add workers.",
            "s",
            _format_quantiles("queue_seconds"),
        ),
        _build_chart("Compute time", "Processing time per batch.", "s", _format_quantiles("compute_seconds")),
        _build_chart(
            "Batch size", "Batches grow under load.", "short", _format_quantiles("batch_size_records")
        ),
        _build_chart(
            "Dead letters",
            "List them with `dishstream dead-letters list`.",
            _PER_SECOND,
            {"{{reason}}": _format_rate("dishstream_dead_letters_total", "reason")},
        ),
        _build_chart(
            "HTTP requests",
            "By status.",
            _PER_SECOND,
            {"{{status}}": _format_rate("dishstream_http_requests_total", "status")},
        ),
    ]


def _build_quality_charts() -> list[timeseries.Panel]:
    answered = _format_rate('dishstream_answers_total{outcome="answered"}', "label")
    reviews = _format_rate("dishstream_reviews_total", "reason")
    return [
        _build_chart(
            "Accuracy by label",
            "Prequential accuracy over about the last 200 examples.",
            _PERCENT,
            {"{{label}}": "min by (label) (dishstream_accuracy_ratio)"},
        ),
        _build_chart(
            "Accuracy of the worst sources",
            "A mislabelled feed appears here first.",
            _PERCENT,
            {"{{source}}": "bottomk(8, avg by (source) (dishstream_source_accuracy_ratio))"},
        ),
        _build_chart(
            "Answer rate",
            "Predictions whose value is not null.",
            _PERCENT,
            {"{{label}}": f"{answered} / ({_format_rate('dishstream_answers_total', 'label')} > 0)"},
        ),
        _build_chart(
            "Review rate",
            "The fraction of results sent for review.",
            _PERCENT,
            {"{{reason}}": f"{reviews} / scalar({_format_rate(_RESULTS)} > 0)"},
        ),
        _build_chart(
            "Drift score",
            "An alarm fires at 100%.",
            _PERCENT,
            {"{{signal}}": "max by (signal) (dishstream_drift_score)"},
        ),
        _build_chart(
            "Drift alarms",
            "In the last five minutes.",
            "none",
            {"{{signal}}": "round(sum by (signal) (increase(dishstream_drift_alarms_total[5m])))"},
        ),
    ]


def _build_source_charts() -> list[timeseries.Panel]:
    answers = 'dishstream_source_answers_total{label="type"}'
    null_answers = 'dishstream_source_answers_total{label="type", outcome!="answered"}'
    null_rate = f"{_format_rate(null_answers, 'source')} / ({_format_rate(answers, 'source')} > 0)"
    return [
        _build_chart(
            "Highest null rates",
            "Dishes whose type is null. The console's Sources page covers every label.",
            _PERCENT,
            {"{{source}}": f"topk(8, {null_rate})"},
        ),
        _build_chart(
            "Withheld reasons",
            "Why a type is null.",
            _PER_SECOND,
            {"{{source}}: {{outcome}}": f"topk(8, {_format_rate(null_answers, 'source, outcome')})"},
        ),
        _build_chart(
            "Audited claim precision",
            "Of veg claims, with the bounds of its 95% confidence interval.",
            _PERCENT,
            {
                "{{source}}: {{statistic}}": (
                    'min by (source, statistic) (dishstream_claim_precision_ratio{label="type"})'
                )
            },
        ),
        _build_chart(
            "Refuted claims",
            "1 while audits refute the target precision, which withholds claims.",
            "none",
            {"{{source}}: {{label}}": "topk(8, max by (source, label) (dishstream_claims_refuted))"},
        ),
        _build_chart(
            "Quarantined examples",
            "They await a decision. `dishstream models show` gives reasons and samples.",
            "short",
            {"{{source}}": "topk(8, max by (source) (dishstream_quarantined_examples))"},
        ),
        _build_chart(
            "New quarantines",
            "In the last five minutes.",
            "none",
            {"quarantines": "round(sum(increase(dishstream_quarantines_total[5m])))"},
        ),
    ]


def _build_learning_charts() -> list[timeseries.Panel]:
    group, by = "{{label}} = {{class}} from {{source}}", "by (part, label, class, source)"
    return [
        _build_chart(
            "Highest forgetting",
            "Best minus current anchor accuracy.",
            _PERCENT,
            {group: f"topk(8, max {by} (dishstream_forgetting_ratio))"},
        ),
        _build_chart(
            "Lowest anchor accuracy",
            "Anchors are the labelled examples on which each snapshot is scored.",
            _PERCENT,
            {group: f"bottomk(8, min {by} (dishstream_anchor_accuracy_ratio))"},
        ),
        _build_chart(
            "Gate decisions",
            "In the last five minutes. `dishstream models list` gives the reasons.",
            "none",
            {
                "{{part}}: {{outcome}}": (
                    "round(sum by (part, outcome) (increase(dishstream_gate_decisions_total[5m])))"
                )
            },
        ),
        _build_chart(
            "Examples",
            "Duplicate, excluded and quarantined examples are skipped.",
            _PER_SECOND,
            {"{{part}}: {{outcome}}": _format_rate("dishstream_examples_total", "part, outcome")},
        ),
        _build_chart(
            "Serving version",
            "The oldest in use. A step down is a rollback.",
            "none",
            {"{{role}}": "min by (role) (dishstream_serving_version)"},
        ),
        _build_chart(
            "Age of the serving version",
            "It grows when no labels arrive, the gate refuses, or a version is held.",
            "s",
            {"{{role}}": "max by (role) (dishstream_serving_version_age_seconds)"},
        ),
    ]


def render_dashboard() -> str:
    builder = (
        dashboard.Dashboard("dishstream")
        .uid("dishstream")
        .time("now-1h", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    )
    for summary_panel in _build_summary_panels():
        builder.with_panel(summary_panel)
    for title, charts in (
        ("Flow", _build_flow_charts()),
        ("Quality and drift", _build_quality_charts()),
        ("Sources", _build_source_charts()),
        ("Learning", _build_learning_charts()),
    ):
        builder.with_row(dashboard.Row(title))
        for chart in charts:
            builder.with_panel(chart)
    built = builder.build()
    for panel_id, panel in enumerate(built.panels or [], start=1):
        panel.id_val = panel_id
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


if __name__ == "__main__":
    DASHBOARD_PATH.write_text(render_dashboard())
