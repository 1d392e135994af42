"""Benchmark results as rows of a Markdown table."""

from typing import NamedTuple

TABLE_HEADER = "| Benchmark | Measured | Compared with | Ratio | Target | |\n|---|---|---|---|---|---|"


class ResultRow(NamedTuple):
    name: str
    measured: str
    baseline: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        verdict = {None: "", True: "met", False: "**missed**"}[self.met]
        return f"| {' | '.join([self.name, self.measured, self.baseline, ratio, self.target, verdict])} |"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def report_latency(name: str, seconds: float, limit: float, detail: str = "") -> ResultRow:
    measured = format_duration(seconds) + (f" ({detail})" if detail else "")
    return ResultRow(name, measured, target=f"under {format_duration(limit)}", met=seconds < limit)
