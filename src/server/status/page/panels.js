// The activity, the models and the other holders.

// A step can take more than a second, so a rate is the mean over a few samples.
const RATE_SAMPLES = 3;

function rateBetween(earlier, later, count) {
  const seconds = (later.milliseconds - earlier.milliseconds) / 1000;
  return seconds > 0 ? Math.max(count(later) - count(earlier), 0) / seconds : 0;
}

function activityCard(id, title, samples, bands, figures) {
  const totals = samples.map((_, index) => sumOf(bands.map(({ values }) => values[index])));
  const times = samples.map((sample) => sample.milliseconds);
  const highest = Math.max(...totals, 0);
  const top = Math.max(highest, 1);
  const figure = ([value, ...words]) => html("span", {}, html("strong", {}, formatNumber(value)), " ", words);
  const chart = times.length > 0 && drawChart({ times, bands, top, width: chartWidth(`chart-${id}`), height: 44 });
  return html(
    "article",
    { id, class: "card" },
    html("div", { class: "row" }, html("h2", {}, title), highest > 0 && quietLine(`up to ${formatNumber(highest)}`)),
    html("p", { class: "figures" }, figures.map(figure)),
    html("div", { id: `chart-${id}`, class: "chart" }, chart),
  );
}

function rateCard(id, title, unit, samples, key) {
  const values = samples.map((sample, index) =>
    rateBetween(samples[Math.max(index - RATE_SAMPLES, 0)], sample, (one) => one[key]),
  );
  return activityCard(id, title, samples, [{ name: "rate", values }], [[values.at(-1) ?? 0, unit]]);
}

function showActivity({ memory }, samples) {
  const models = memory.models;
  const kinds = ["running", "waiting"];
  const now = (kind) =>
    sumOf(models.map((model) => model[`${kind}_sequences`] ?? 0)) + (memory.pipelines?.[`${kind}_calls`] ?? 0);
  show(
    byId("activity"),
    models.length > 0 && rateCard("tokens", "Replies", "tokens a second", samples, "generated_tokens"),
    memory.pipelines && rateCard("samples", "Pipelines", "samples a second", samples, "pipeline_samples"),
    activityCard(
      "requests",
      "Requests",
      samples,
      kinds.map((name) => ({ name, values: samples.map((sample) => sample[name]) })),
      kinds.map((kind) => [now(kind), swatch(kind), kind]),
    ),
  );
}

function modelItem(name, state, ...parts) {
  const badge = html("span", { class: "state", "data-state": state }, state);
  return html("li", {}, html("div", { class: "row" }, html("h3", {}, name), badge), parts);
}

const quietLine = (text) => text && html("p", { class: "quiet" }, text);
const problemLine = (text) => text && html("p", { class: "problem" }, text);

function decisionList({ decisions, compromises }) {
  if (decisions.length === 0) return quietLine("Nothing was changed to make it fit.");
  const items = decisions.map((text) => html("li", compromises.includes(text) ? { class: "notice" } : {}, text));
  const title = formatCount(decisions.length, "fitting decision");
  const cost = compromises.length > 0 ? `, ${compromises.length} with a cost` : "";
  const attributes = compromises.length > 0 ? { open: "" } : {};
  return html("details", attributes, html("summary", {}, title + cost), html("ul", {}, items));
}

// `reports` are the last few, the newest last.
function languageModelItem(model, reports) {
  if (model.max_model_len === undefined) return modelItem(model.name, model.state, problemLine(model.error));
  const tokens = ({ memory }) => memory.models.find(({ name }) => name === model.name)?.generated_tokens ?? 0;
  const work = joinFacts(
    `${formatNumber(model.running_sequences)} running`,
    `${formatNumber(model.waiting_sequences)} waiting`,
    `${formatNumber(rateBetween(reports[0], reports.at(-1), tokens))} tokens a second`,
  );
  const shape = joinFacts(
    model.device_bytes > 0 ? `Holds ${formatBytes(model.device_bytes)}` : `Needs ${formatBytes(model.awake_bytes)}`,
    model.quantization ?? "16-bit",
    `${formatNumber(model.max_model_len)} tokens of context`,
  );
  const parts = [html("p", {}, work), quietLine(shape), decisionList(model), problemLine(model.error)];
  return modelItem(model.name, model.state, ...parts);
}

function pipelinesItem(pipelines, repository) {
  const items = (repository?.models ?? []).map(({ name, version, state, reason }) => {
    const words = `${name}${version && `, version ${version}`}: ${state.toLowerCase() || "not loaded"}`;
    return html("li", {}, words, reason && html("p", { class: reason === "unloaded" ? "quiet" : "problem" }, reason));
  });
  const unlisted = (repository?.model_count ?? 0) - items.length;
  const { running_calls: running, waiting_calls: waiting, gpu_samples: onGpu, cpu_samples: onCpu } = pipelines;
  return modelItem(
    "Image pipelines",
    pipelines.state,
    html("p", {}, joinFacts(`${formatNumber(running)} running`, `${formatNumber(waiting)} waiting`)),
    quietLine(`${formatCount(onGpu, "sample")} on the GPU, ${formatNumber(onCpu)} on the CPU`),
    html("ul", {}, items, unlisted > 0 && html("li", {}, `and ${unlisted} more`)),
    problemLine(repository?.error),
  );
}

function showModels(reports) {
  const { memory, repository } = reports.at(-1);
  show(
    byId("models"),
    memory.models.map((model) => languageModelItem(model, reports)),
    memory.pipelines && pipelinesItem(memory.pipelines, repository),
  );
}

function holdersTable(device) {
  const total = device.total_bytes === null ? "" : ` of ${formatBytes(device.total_bytes)}`;
  const caption = `${device.name}: ${formatBytes(device.free_bytes)}${total} is free`;
  if (device.holders.length === 0) return quietLine(`${caption}, and no other holder is listed.`);
  const row = (tag, ...cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const quiet = (text) => html("span", { class: "quiet" }, text);
  const code = (text) => (text === null ? quiet("shown at localhost, or with --api-key") : html("code", {}, text));
  return html(
    "table",
    {},
    html("caption", {}, caption),
    html("thead", {}, row("th", "Memory", "Pid", "Command")),
    html(
      "tbody",
      {},
      device.holders.map(({ pid, bytes, command }) => row("td", formatBytes(bytes), `${pid}`, code(command))),
      device.smaller_count > 0 &&
        row("td", formatBytes(device.smaller_bytes), "", quiet(`in ${device.smaller_count} smaller ones`)),
    ),
  );
}

function showHolders({ devices, devices_problem: problem }) {
  show(byId("holders"), devices ? devices.map(holdersTable) : quietLine("Looking…"), problemLine(problem));
}
