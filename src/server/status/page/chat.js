// The chat box.

const ENDINGS = { length: "It reached the longest reply that is allowed.", abort: "The server stopped it." };

// Laying out a long reply for each token would freeze the page, and its Stop button.
const DRAW_MILLISECONDS = 60;

let conversation = [];
let answering = null; // the AbortController of the reply that is on its way

function showChatModels(models) {
  const select = byId("chat-model");
  const isFirst = select.length === 0;
  byId("chat").hidden = models.length === 0;
  const option = ({ name, state }) => html("option", { value: name }, name, state === "failed" && " (failed)");
  show(select, models.map(option));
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
  const message = addMessage(
    "assistant",
    model,
    html("p", { class: "reasoning" }, reasoning),
    html("p", { class: "content" }, content),
    ending,
  );
  const reply = { reasoning: "", content: "", ending: undefined };
  let nextDraw = null;
  const draw = () => {
    clearTimeout(nextDraw);
    nextDraw = null;
    changeLog(() => {
      reasoning.appendData(reply.reasoning.slice(reasoning.length));
      content.appendData(reply.content.slice(content.length));
      show(ending, reply.ending);
    });
  };
  setAnswering(new AbortController());
  try {
    const response = await call("v1/chat/completions", answering.signal, { model, messages, stream: true });
    const notice = response.headers.get("X-Plimsoll-Notice");
    if (notice) changeLog(() => message.append(html("p", { class: "notice" }, notice)));
    for await (const { choices } of eventsOf(response)) {
      if (choices.length === 0) continue;
      reply.reasoning += choices[0].delta.reasoning ?? "";
      reply.content += choices[0].delta.content ?? "";
      reply.ending = ENDINGS[choices[0].finish_reason];
      nextDraw ??= setTimeout(draw, DRAW_MILLISECONDS);
    }
  } catch (error) {
    if (answering.signal.aborted) {
      reply.ending = "Stopped.";
    } else {
      const words = error instanceof Refusal ? error.message : `The connection failed: ${error.message}`;
      changeLog(() => message.append(html("p", { class: "problem", role: "alert" }, words)));
      if (!reply.content) byId("chat-text").value ||= question;
    }
  }
  draw();
  // Templates want the roles in turn, so a question without an answer is forgotten.
  if (reply.content) earlier.push(messages.at(-1), { role: "assistant", content: reply.content });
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
