// Asks the server for its status each second, and for the key when it wants one.

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 10_000;

let reports = []; // the last few, for each model's rate
let samples = [];
let isPolling = false;
let nextPoll;

function showConnection(kind, words) {
  byId("connection").className = kind;
  show(byId("connection"), words);
  byId("dashboard").classList.toggle("stale", kind === "lost");
}

function redraw() {
  const report = reports.at(-1);
  if (!report) return;
  const widths = () => [...document.querySelectorAll(".chart")].map((chart) => chart.clientWidth).join();
  const drawCharts = () => {
    showActivity(report, samples);
    showPools(report, samples);
  };
  showModels(reports);
  showHolders(report);
  showChatModels(report.memory.models);
  const before = widths();
  drawCharts();
  // A new chart knows its width only once it is on the page.
  if (widths() !== before) drawCharts();
}

function askForKey(problem) {
  setKey("");
  reports = [];
  samples = [];
  clearChat();
  for (const id of ["version", "activity", "pools", "holders", "models", "chat-model"]) show(byId(id));
  byId("dashboard").hidden = byId("forget-key").hidden = true;
  byId("key-form").hidden = false;
  show(byId("key-problem"), problem);
  showConnection("", "Locked");
  byId("key").focus();
}

async function fetchAfter(milliseconds) {
  return (await call(`status?after=${milliseconds}`, AbortSignal.timeout(PATIENCE_MILLISECONDS))).json();
}

async function fetchReport() {
  const report = await fetchAfter(samples.at(-1)?.milliseconds ?? -1).catch((error) => {
    if (!(error instanceof Refusal) || error.status === 401) throw error;
    // A server whose request memory is full has no room to send the past, but can tell the present.
    return fetchAfter(Number.MAX_SAFE_INTEGER);
  });
  if (reports.length === 0 || reports[0].run === report.run) return report;
  reports = [];
  samples = [];
  return fetchReport();
}

function accept(report) {
  const isRecent = (age) => ({ milliseconds }) => milliseconds >= report.milliseconds - age;
  reports = [...reports, report].filter(isRecent((RATE_SAMPLES + 0.5) * POLL_MILLISECONDS));
  samples = [...samples, ...report.samples].filter(isRecent(HISTORY_MILLISECONDS));
  byId("key-form").hidden = true;
  byId("dashboard").hidden = false;
  byId("forget-key").hidden = !apiKey;
  show(byId("version"), report.version);
  showConnection("live", "Live");
  redraw();
}

async function poll() {
  clearTimeout(nextPoll);
  // The server keeps the history that a hidden tab misses.
  if (isPolling || document.hidden) return;
  isPolling = true;
  const keyThen = apiKey;
  const outcome = await fetchReport().catch((error) => error);
  isPolling = false;
  if (apiKey !== keyThen) {
    if (apiKey) poll();
    return;
  }
  // No more is asked until there is a key, since the server logs each refusal.
  if (outcome.status === 401) return askForKey(keyThen && "The server refused that key.");
  nextPoll = setTimeout(poll, POLL_MILLISECONDS);
  if (outcome instanceof Refusal) showConnection("lost", `Not live: ${outcome.message}`);
  else if (outcome instanceof Error) showConnection("lost", "The server does not answer; trying again");
  else accept(outcome);
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  byId("key").value = "";
  show(byId("key-problem"));
  poll();
});
byId("forget-key").addEventListener("click", () => {
  clearTimeout(nextPoll);
  askForKey("");
});
document.addEventListener("visibilitychange", () => {
  if (apiKey || byId("key-form").hidden) poll();
});
addEventListener("resize", redraw);
listenToPools(redraw);
listenToChat();
poll();
