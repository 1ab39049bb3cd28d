// A card for each pool: its memory over time, and the figures of the moment that is pointed at.

// What changes least lies lowest, so that the bands above it stay level.
const STACKING_ORDER = ["program", "context", "kernels", "collectives", "tokenizer", "weights"];

// In samples.
const KEY_STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -30,
  PageUp: 30,
  Home: -Infinity,
  End: Infinity,
};

// By a pool's id: what the reader has chosen or points at, and what was last drawn.
const poolViews = new Map();

function poolView(id) {
  if (!poolViews.has(id)) poolViews.set(id, {});
  return poolViews.get(id);
}

// The pool's past, then its present.
function momentsOf(pool, report, samples) {
  const past = samples
    .filter((sample) => pool.id in sample.pools && sample.milliseconds < report.milliseconds)
    .map(({ milliseconds, pools }) => {
      const [, measured, ...accounts] = pools[pool.id];
      return { time: milliseconds, measured, accounts };
    });
  const accounts = report.accounts.map((name) => pool.accounts[name]);
  return [...past, { time: report.milliseconds, measured: pool.measured_bytes, accounts }];
}

function bandsOf(moments, accountNames) {
  return [...new Set([...STACKING_ORDER, ...accountNames])]
    .map((name) => ({ name, values: moments.map(({ accounts }) => accounts[accountNames.indexOf(name)]) }))
    .filter(({ values }) => values.some((bytes) => bytes > 0));
}

function nearestIndex(times, time) {
  const distances = times.map((other) => Math.abs(other - time));
  return distances.indexOf(Math.min(...distances));
}

function poolTitle({ id, name }) {
  const [, rank, device] = id.match(/^(?:rank(\d+)\.)?(.*)$/);
  return `${rank ? `Rank ${rank}: ` : ""}${device === "host" ? "Host memory" : name}`;
}

const swatch = (series) => html("span", { class: "swatch", "data-series": series });
const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);

function legendRow(series, bytes) {
  const term = html("dt", {}, swatch(series), series);
  return html("div", { "data-row": series }, term, html("dd", {}, formatBytes(bytes)));
}

function poolCard(pool, report, samples, height) {
  const view = poolView(pool.id);
  const moments = momentsOf(pool, report, samples);
  const times = (view.times = moments.map(({ time }) => time));
  const bands = bandsOf(moments, report.accounts);
  const index = nearestIndex(times, view.cursorTime ?? times.at(-1));
  const { time, measured, accounts } = moments[index];
  const age = formatAge(report.milliseconds - time);
  const highest = Math.max(...moments.map((moment) => Math.max(moment.measured, sumOf(moment.accounts))));
  // Until the reader chooses, zoom where the bands would be too thin to see.
  view.isZoomed = view.wantsZoom ?? highest < pool.limit_bytes / 8;
  const summary = `${formatBytes(sumOf(accounts))} of ${formatBytes(pool.limit_bytes)}`;
  const chartId = `chart-${pool.id}`;
  const chart = drawChart({
    times,
    bands,
    lines: [{ name: "measured", values: moments.map((moment) => moment.measured) }],
    top: Math.max(view.isZoomed ? 1.1 * highest : Math.max(highest, pool.limit_bytes), 1024),
    limit: pool.limit_bytes,
    width: chartWidth(chartId),
    height,
    hasAxes: true,
    cursorTime: view.cursorTime === undefined ? undefined : time,
    pointedAt: view.pointedAt,
  });
  // A slider is what a screen reader knows how to step through.
  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": `${poolTitle(pool)} over time`,
    "aria-valuemin": -HISTORY_MILLISECONDS / 1000,
    "aria-valuemax": 0,
    "aria-valuenow": view.spoken?.seconds ?? 0,
    "aria-valuetext": view.spoken?.text ?? "now",
  };
  view.figures = {
    seconds: Math.round((time - report.milliseconds) / 1000),
    text: `${age}: ${summary} charged, ${formatBytes(measured)} measured`,
  };
  return html(
    "article",
    { class: "card", "data-pool": pool.id },
    html(
      "div",
      { class: "row" },
      html("h2", {}, poolTitle(pool)),
      html("label", { class: "zoom" }, html("input", { type: "checkbox" }), "Zoom in"),
    ),
    html(
      "p",
      { class: "quiet" },
      joinFacts(
        `${summary} charged ${age}`,
        pool.highest_measured_bytes === undefined
          ? `highest ever charged: ${formatBytes(pool.highest_charged_bytes)}`
          : `highest ever measured: ${formatBytes(pool.highest_measured_bytes)}`,
      ),
    ),
    html("div", { id: chartId, class: "chart", ...slider }, chart),
    html(
      "dl",
      { class: "legend" },
      legendRow("limit", pool.limit_bytes),
      legendRow("measured", measured),
      bands.map(({ name, values }) => legendRow(name, values[index])).reverse(),
    ),
  );
}

function showPools(report, samples) {
  // GPUs first, since theirs are the limits that bind.
  const pools = [...report.memory.pools];
  pools.sort((one, other) => one.id.endsWith("host") - other.id.endsWith("host"));
  const isMany = pools.length > 2;
  byId("pools").classList.toggle("many", isMany);
  show(byId("pools"), pools.map((pool, index) => poolCard(pool, report, samples, isMany || index > 0 ? 170 : 260)));
  for (const box of byId("pools").querySelectorAll("input")) {
    box.checked = poolView(box.closest("[data-pool]").dataset.pool).isZoomed;
  }
}

function listenToPools(redraw) {
  const on = (type, change) =>
    byId("pools").addEventListener(type, (event) => {
      const card = event.target.closest("[data-pool]");
      if (!card) return;
      change(poolView(card.dataset.pool), event, event.target.closest(".chart"));
      redraw();
    });
  const point = (view, event, chart) => {
    view.pointedAt = event.target.closest("[data-row]")?.dataset.row;
    const box = chart?.getBoundingClientRect();
    view.cursorTime = box && timeScale(view.times, box.width, true).timeAt(event.clientX - box.left);
  };
  const leave = (view) => Object.assign(view, { cursorTime: undefined, pointedAt: undefined, spoken: undefined });

  on("input", (view, event) => (view.wantsZoom = event.target.checked));
  on("pointermove", point);
  on("pointerout", (view, event) => {
    if (event.relatedTarget?.closest("[data-pool]") !== event.target.closest("[data-pool]")) leave(view);
  });
  on("focusout", leave);
  on("keydown", (view, event, chart) => {
    const step = KEY_STEPS[event.key];
    if (!chart || !step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const last = view.times.length - 1;
    const index = Math.max(nearestIndex(view.times, view.cursorTime ?? view.times[last]) + step, 0);
    view.cursorTime = index < last ? view.times[index] : undefined;
    // The slider's value changes only with a key, or a screen reader would speak every second.
    redraw();
    view.spoken = view.figures;
  });
}
