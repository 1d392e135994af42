"""Evaluates photo results against the labelled ingredients of their records."""

from collections import Counter, defaultdict

from dishstream.events.inputs import Photo
from dishstream.events.outputs import PhotoResult


class PhotoEvaluation:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, photo: Photo, result: PhotoResult) -> None:
        expected, predicted = (
            set(photo.labels.ingredients),
            [ingredient.name for ingredient in result.ingredients],
        )
        self._counts[photo.source].update(
            photos=1,
            expected=len(expected),
            predicted=len(predicted),
            true_positives=len(expected.intersection(predicted)),
            top1_correct=len(
                expected.intersection(top.name for top in [*result.ingredients, *result.guesses][:1])
            ),
        )

    def build_report(self) -> dict[str, object] | None:
        """Return micro-averaged metrics from 0 to 1, overall and under `sources`, or None with no photos."""
        if not self._counts:
            return None
        sources = {source: _compute_metrics(counts) for source, counts in sorted(self._counts.items())}
        return {**_compute_metrics(sum(self._counts.values(), Counter())), "sources": sources}

    def format_report(self) -> str:
        rows = [("all", sum(self._counts.values(), Counter())), *sorted(self._counts.items())]
        lines = [f"{'photos':20}" + "".join(f"{name:>11}" for name in _compute_metrics(rows[0][1]))]
        for source, counts in rows:
            photos, *metrics = _compute_metrics(counts).values()
            lines.append(
                f"{source or '(no source)':20}{photos:>11,}" + "".join(f"{value:>11.2%}" for value in metrics)
            )
        return "\n".join(lines)


def _compute_metrics(counts: Counter[str]) -> dict[str, float]:
    return {
        "records": counts["photos"],
        "precision": counts["true_positives"] / max(1, counts["predicted"]),
        "recall": counts["true_positives"] / counts["expected"],
        "f1": 2 * counts["true_positives"] / (counts["predicted"] + counts["expected"]),
        "top1": counts["top1_correct"] / counts["photos"],
    }
