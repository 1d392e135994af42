// A uPlot time series chart, annotated with model versions and drift alarms.

import { findElement } from "./dom.js";
import { formatTime } from "./format.js";

const LINE_COLOR_COUNT = 6;
export const MIN_IDLE_SECONDS = 60;
const IDLE_INTERVAL_FACTOR = 8;
// The join mode that extends a series' gap over the timestamps of the other series.
const NULL_EXPAND = 2;
const FONT = "11px system-ui, sans-serif";
const TICK_FORMATS = [
  [86400, "{MMM} {D}"],
  [60, "{HH}:{mm}"],
  [0.001, "{HH}:{mm}:{ss}"],
];

const createColorGetter = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Ends the line at each interval that is far longer than the median, during which nothing was measured. */
function insertGaps(pairs) {
  const intervals = pairs.slice(1).map(([time], index) => time - pairs[index][0]);
  const medianInterval = intervals.toSorted((a, b) => a - b)[(intervals.length - 1) >> 1] ?? 0;
  const maxInterval = Math.max(MIN_IDLE_SECONDS, IDLE_INTERVAL_FACTOR * medianInterval);
  return pairs.flatMap((pair, index) =>
    intervals[index] > maxInterval ? [pair, [pair[0] + 0.001, null]] : [pair],
  );
}

/** Returns the indices of the values at the end of each line, which may be too short to be visible. */
function findEndpointIndices(plot, series) {
  const indices = plot.data[series].flatMap((value, index) => (value === undefined ? [] : [index]));
  const hasValue = (position) => Number.isFinite(plot.data[series][indices[position]]);
  return indices.filter((_, position) => hasValue(position) && !hasValue(position + 1));
}

export class Chart {
  #container;
  #placeholder;
  #options;
  #plot = null;
  #seriesKey = "";
  #view = null;

  /** `range(min, max)` returns the y axis limits. `threshold` is drawn as a horizontal line. */
  constructor(card, { format, range, threshold }) {
    this.#container = findElement(".chart", card);
    this.#placeholder = findElement(".empty", card);
    this.#options = { format, range, threshold };
    new ResizeObserver(() => this.#container.clientWidth && this.#plot?.setSize(this.#getSize())).observe(
      this.#container,
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
      this.#plot?.redraw(false, true),
    );
  }

  /**
   * `lines` maps a series name to [time, value] pairs, in which a null value ends the line.
   * `view` has `from`, `to`, `versions`, `alarms` and `refusals`.
   */
  setData(lines, view) {
    this.#view = view;
    this.#container.hidden = lines.size === 0;
    this.#placeholder.hidden = lines.size > 0;
    if (lines.size === 0) return;
    const columns = [...lines.values()]
      .map(insertGaps)
      .map((pairs) => [pairs.map(([time]) => time), pairs.map(([, value]) => value)]);
    const data = uPlot.join(
      columns,
      columns.map(() => [NULL_EXPAND, NULL_EXPAND]),
    );
    const seriesKey = JSON.stringify([...lines.keys()]);
    if (seriesKey === this.#seriesKey) return this.#plot.setData(data);
    this.#seriesKey = seriesKey;
    this.#plot?.destroy();
    this.#plot = new uPlot(this.#buildPlotOptions([...lines.keys()]), data, this.#container);
  }

  #getSize() {
    return {
      width: this.#container.clientWidth,
      height: this.#container.classList.contains("tall") ? 220 : 150,
    };
  }

  #buildPlotOptions(names) {
    const { format, range } = this.#options;
    const axis = { stroke: createColorGetter("muted"), font: FONT, ticks: { show: false } };
    const formatTimeTicks = (_, times, __, ___, step) => {
      const formatDate = uPlot.fmtDate(TICK_FORMATS.find(([seconds]) => step >= seconds)[1]);
      return times.map((time) => formatDate(new Date(time * 1000)));
    };
    return {
      ...this.#getSize(),
      padding: [20, 12, 0, 0],
      cursor: { y: false, drag: { x: false, y: false } },
      legend: {
        markers: { width: 0, fill: (_, index) => `var(--line-${(index - 1) % LINE_COLOR_COUNT})` },
      },
      scales: {
        x: { range: () => [this.#view.from, this.#view.to] },
        y: { range: (_, min, max) => range(min ?? 1, max ?? 0) },
      },
      axes: [
        { ...axis, size: 24, space: 90, grid: { show: false }, values: formatTimeTicks },
        {
          ...axis,
          size: 44,
          grid: { stroke: createColorGetter("border"), width: 1 },
          values: (_, values) => values.map(format),
        },
      ],
      series: [
        {
          class: "time-series",
          label: "At",
          value: (_, time, __, cursorIndex) => (cursorIndex === null ? "" : formatTime(time)),
        },
        ...names.map((label, index) => ({
          label,
          width: 2,
          // A value holds until the next measurement; a slope would show values that were never measured.
          paths: uPlot.paths.stepped({ align: 1, alignGaps: 0 }),
          stroke: createColorGetter(`line-${index % LINE_COLOR_COUNT}`),
          dash: index < LINE_COLOR_COUNT ? [] : [2 * Math.floor(index / LINE_COLOR_COUNT), 3],
          points: { size: 5, show: false, filter: findEndpointIndices },
          value: (plot, _, series, cursorIndex) => {
            const value = this.#findLegendValue(plot, series, cursorIndex);
            return value === null ? "–" : format(value);
          },
        })),
      ],
      hooks: { drawAxes: [(plot) => this.#drawAnnotations(plot)] },
    };
  }

  /** Returns the value at the cursor, or without a cursor the latest value. Null if it is out of view. */
  #findLegendValue({ data }, series, cursorIndex) {
    const index = data[series].findLastIndex(
      (value, position) => value !== undefined && position <= (cursorIndex ?? Infinity),
    );
    return data[0][index] >= this.#view.from ? data[series][index] : null;
  }

  #drawAnnotations(plot) {
    const { ctx, bbox } = plot;
    const pixelRatio = uPlot.pxRatio;
    const drawLine = (colorName, dashes, x1, y1, x2, y2) => {
      ctx.strokeStyle = createColorGetter(colorName)();
      ctx.setLineDash(dashes.map((length) => length * pixelRatio));
      ctx.stroke(new Path2D(`M${x1} ${y1}L${x2} ${y2}`));
    };
    const isInView = ({ time }) => time >= this.#view.from && time <= this.#view.to;
    const bottom = bbox.top + bbox.height;
    ctx.save();
    Object.assign(ctx, {
      lineWidth: pixelRatio,
      font: FONT.replace("11px", `${10 * pixelRatio}px`),
      textAlign: "right",
      textBaseline: "bottom",
    });
    // Newest first, so that the newest version keeps its label when labels would overlap.
    let maxLabelX = Infinity;
    for (const { time, version, isRejected } of this.#view.versions.filter(isInView).toReversed()) {
      const x = plot.valToPos(time, "x", true);
      const name = `v${version}`;
      const width = ctx.measureText(name).width;
      const hasLabel = x < maxLabelX && x > width;
      drawLine(
        isRejected ? "danger" : "border-strong",
        isRejected ? [2, 3] : [],
        x,
        bbox.top - (hasLabel ? 16 : 5) * pixelRatio,
        x,
        isRejected ? bottom : bbox.top,
      );
      if (!hasLabel) continue;
      ctx.fillStyle = createColorGetter(isRejected ? "danger" : "muted")();
      ctx.fillText(name, x - 3 * pixelRatio, bbox.top - 6 * pixelRatio);
      maxLabelX = x - width - 36 * pixelRatio;
    }
    for (const { time } of this.#view.refusals.filter(isInView)) {
      const x = plot.valToPos(time, "x", true);
      drawLine("danger", [2, 3], x, bbox.top, x, bottom);
    }
    for (const { time } of this.#view.alarms.filter(isInView)) {
      const x = plot.valToPos(time, "x", true);
      drawLine("warning-line", [6, 3], x, bbox.top, x, bottom);
    }
    if (this.#options.threshold) {
      const y = plot.valToPos(this.#options.threshold, "y", true);
      drawLine("warning-line", [], bbox.left, y, bbox.left + bbox.width, y);
    }
    ctx.restore();
  }
}
