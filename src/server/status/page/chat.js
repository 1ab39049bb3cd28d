// The chat box.

const ENDINGS = { length: "It reached the longest reply that is allowed.", abort: "The server stopped it." };

let conversation = [];
let answering = null; // the AbortController of the reply that is on its way

function showChatModels(models) {
  const select = byId("chat-model");
  const isFirst = select.length === 0;
  byId("chat").hidden = models.length === 0;
  show(select, models.map(({ name, state }) => html("option", { value: name }, state === "failed" ? `${name} (failed)` : name)));
  if (isFirst) select.selectedIndex = Math.max(models.findIndex(({ state }) => state !== "failed"), 0);
}

// Keeps the log at its end, unless the reader has scrolled away.
function changeLog(change) {
  const log = byId("chat-log");
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  change(log);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

function addMessage(role, author, ...parts) {
  const message = html("div", { class: `message ${role}` }, html("p", { class: "author quiet" }, author), parts);
  byId("chat-log").append(message);
  byId("chat-log").scrollTop = byId("chat-log").scrollHeight;
  return message;
}

function setAnswering(controller) {
  answering = controller;
  // A screen reader then reads the reply once, and not token by token.
  byId("chat-log").setAttribute("aria-busy", Boolean(controller));
  if (document.activeElement === byId(controller ? "chat-send" : "chat-stop")) byId("chat-text").focus();
  byId("chat-send").disabled = Boolean(controller);
  byId("chat-stop").disabled = !controller;
}

async function ask(question) {
  const model = byId("chat-model").value;
  const earlier = conversation;
  const messages = [...earlier, { role: "user", content: question }];
  const [reasoning, content] = [new Text(), new Text()];
  const ending = html("p", { class: "ending quiet" }, "Waiting for the model…");
  addMessage("user", "You", html("p", {}, question));
  const message = addMessage("assistant", model, html("p", { class: "reasoning" }, reasoning), html("p", { class: "content" }, content), ending);
  setAnswering(new AbortController());
  try {
    const response = await call("v1/chat/completions", answering.signal, { model, messages, stream: true });
    const notice = response.headers.get("X-Plimsoll-Notice");
    if (notice) changeLog(() => message.append(html("p", { class: "notice" }, notice)));
    for await (const { choices } of eventsOf(response)) {
      if (choices.length === 0) continue;
      changeLog(() => {
        reasoning.appendData(choices[0].delta.reasoning ?? "");
        content.appendData(choices[0].delta.content ?? "");
        show(ending, ENDINGS[choices[0].finish_reason]);
      });
    }
  } catch (error) {
    const wasStopped = answering.signal.aborted;
    const words = error instanceof Refusal ? error.message : `The connection failed: ${error.message}`;
    changeLog(() => {
      show(ending, wasStopped && "Stopped.");
      if (!wasStopped) message.append(html("p", { class: "problem", role: "alert" }, words));
    });
    if (!wasStopped && !content.data) byId("chat-text").value ||= question;
  }
  // Templates want the roles in turn, so a question without an answer is forgotten.
  if (content.data) earlier.push(messages.at(-1), { role: "assistant", content: content.data });
  setAnswering(null);
}

function clearChat() {
  answering?.abort();
  conversation = [];
  show(byId("chat-log"));
}

function listenToChat() {
  const text = byId("chat-text");
  byId("chat-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const question = text.value;
    if (answering || !question.trim()) return;
    text.value = "";
    ask(question);
  });
  text.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") answering?.abort();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    byId("chat-form").requestSubmit();
  });
  byId("chat-stop").addEventListener("click", () => answering?.abort());
  byId("chat-clear").addEventListener("click", clearChat);
}
