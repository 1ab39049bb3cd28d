// Figures over time, as SVG.

const HISTORY_MILLISECONDS = 300_000;
const SHORTEST_SPAN_MILLISECONDS = 30_000;

// The least of 1, 2, 5, 10, 20... KiB, MiB or GiB that is not under `bytes`.
function roundStep(bytes) {
  const unit = 1024 ** Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return unit * ([1, 2, 5, 10, 20, 50, 100, 200, 512].find((size) => size * unit >= bytes) ?? 1024);
}

function timeAxis(plot, span, x, now) {
  const fitting = Math.floor((plot.right - plot.left) / 100);
  const step = 1000 * ([10, 20, 30, 60, 120].find((seconds) => span / seconds / 1000 <= fitting) ?? 240);
  const labels = [];
  for (let age = 0; age <= span; age += step) {
    const anchor = age === 0 ? "end" : "middle";
    labels.push(svg("text", { x: x(now - age), y: plot.bottom + 15, "text-anchor": anchor }, formatAge(age)));
  }
  return labels;
}

function bytesAxis(plot, top, y) {
  const step = roundStep(top / 6);
  const parts = [];
  for (let value = 0; value <= top; value += step) {
    const label = value > 0 ? formatBytes(value) : "0";
    parts.push(
      svg("path", { class: "grid", d: `M${plot.left},${y(value)}H${plot.right}` }),
      svg("text", { x: plot.left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    );
  }
  return parts;
}

// Where a chart of that width puts each time, and back.
function timeScale(times, width, hasAxes) {
  const now = times.at(-1);
  const span = Math.max(now - times[0], SHORTEST_SPAN_MILLISECONDS);
  const left = hasAxes ? 54 : 0;
  return {
    now,
    span,
    left,
    x: (time) => Math.round(10 * (width - ((now - time) / span) * (width - left))) / 10,
    timeAt: (x) => now - ((width - x) / (width - left)) * span,
  };
}

// `bands` are stacked, the first lowest, and `lines` are drawn over them. Each has a `name`, and
// `values` for the `times`. Without axes, each band gets a line along its top.
function drawChart({ times, bands, lines = [], top, width, height, hasAxes, limit, cursorTime, pointedAt }) {
  const { now, span, left, x } = timeScale(times, width, hasAxes);
  const plot = { left, right: width, top: hasAxes ? 20 : 2, bottom: height - (hasAxes ? 20 : 1) };
  const y = (value) => Math.round(10 * (plot.bottom - (value / top) * (plot.bottom - plot.top))) / 10;
  const points = (values) => values.map((value, index) => `${x(times[index])},${y(value)}`);

  let below = times.map(() => 0);
  const areas = [];
  const edges = [];
  for (const { name, values } of bands) {
    const above = below.map((base, index) => base + values[index]);
    const outline = [...points(above), ...points(below).reverse()];
    const kind = name === pointedAt ? "band is-pointed-at" : "band";
    areas.push(svg("path", { class: kind, "data-series": name, d: `M${outline.join("L")}Z` }));
    if (!hasAxes) edges.push({ name, values: above });
    below = above;
  }
  const strokes = [...edges.reverse(), ...lines].flatMap(({ name, values }) => {
    const d = `M${points(values).join("L")}`;
    return [hasAxes && svg("path", { class: "halo", d }), svg("path", { class: "line", "data-series": name, d })];
  });
  const limitY = y(Math.min(limit, top));
  return svg(
    "svg",
    { height, "aria-hidden": "true", class: bands.some(({ name }) => name === pointedAt) ? "is-pointing" : "" },
    hasAxes
      ? [...bytesAxis(plot, top, y), ...timeAxis(plot, span, x, now)]
      : svg("path", { class: "grid", d: `M0,${plot.bottom}H${width}` }),
    areas,
    strokes,
    limit <= top && svg("path", { class: "line", "data-series": "limit", d: `M${left},${limitY}H${width}` }),
    limit !== undefined &&
      svg(
        "text",
        { "data-series": "limit", x: width, y: limitY - 6, "text-anchor": "end" },
        `${limit > top ? "↑ " : ""}limit ${formatBytes(limit)}`,
      ),
    cursorTime !== undefined && svg("path", { class: "cursor", d: `M${x(cursorTime)},${plot.top}V${plot.bottom}` }),
  );
}

// The width that the chart of that id was last given. It is 0 before the chart is first shown.
const chartWidth = (id) => byId(id)?.clientWidth ?? 0;
