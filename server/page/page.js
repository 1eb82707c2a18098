// Every text of the model's or the server's enters the page as a text node, and never as markup.

const byId = (id) => document.getElementById(id);
const scroller = document.querySelector("main");

let model; // its name, once the server has told it
let turns = []; // the messages so far, as the API takes them
let running = null; // stops the answer that is under way

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// ---- As much of Markdown as a chat needs: code, headings, bullets and bold. Links and images stay as written. ----

function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    return piece.startsWith("`") ? element("code", piece.slice(1, -1)) : element("strong", piece.slice(2, -2));
  });
}

function* blocks(text) {
  let lines = [];
  let fence = null; // the backticks that opened a block of code, which is shown also before it ends
  function* flush() {
    const joined = lines.join("\n");
    if (joined) yield fence ? element("pre", element("code", joined)) : element("p", ...inline(joined));
    lines = [];
  }
  for (const line of text.split("\n")) {
    const [, ticks, language] = line.match(/^\s*(`{3,})([^`]*)$/) ?? [];
    if (ticks && (!fence || (ticks.length >= fence.length && !language.trim()))) {
      yield* flush();
      fence = fence ? null : ticks;
    } else if (!fence && /^#{1,6} /.test(line)) {
      yield* flush();
      yield element("h3", ...inline(line.replace(/^#+ /, "")));
    } else if (!fence && !line.trim()) {
      yield* flush();
    } else {
      lines.push(fence ? line : line.replace(/^(\s*)[-*] /, "$1• "));
    }
  }
  yield* flush();
}

// ---- The server. Its paths are relative, so that a proxy may put it under a prefix. ----

async function call(path, body, signal) {
  const key = byId("key").value.trim();
  if (/[^!-~]/.test(key)) throw new Error("An API key has only printable ASCII, without spaces.");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  if (response.status === 401) {
    showSettings(true);
    byId("key").focus();
    throw new Error(key ? "The server does not accept this API key." : "This server needs its API key.");
  }
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server broke off its answer.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function request() {
  const number = (id) => (byId(id).value === "" ? undefined : Number(byId(id).value));
  const system = byId("system").value;
  return {
    model,
    messages: [...(system.trim() ? [{ role: "system", content: system }] : []), ...turns],
    temperature: number("temperature"),
    max_tokens: number("max-tokens"),
    stream: true,
    stream_options: { include_usage: true },
  };
}

// ---- The page ----

function showProblem(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error instanceof TypeError ? "The server cannot be reached." : (error?.message ?? "");
}

function showSettings(isOpen) {
  byId("settings").hidden = !isOpen;
  byId("open-settings").setAttribute("aria-expanded", isOpen);
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function setDraft(text) {
  const field = byId("message");
  if (field.value !== text) field.value = text;
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

/** Follows the end of the chat, unless the reader has scrolled away from it. */
function following(change) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

function draw(view, { content, reasoning_content: reasoning }) {
  view.querySelector(".reasoning").hidden = !reasoning?.trim();
  view.querySelector(".reasoning div").textContent = reasoning?.trim() ?? "";
  view.querySelector(".text").replaceChildren(...blocks(content.replace(/^ /, "")));
}

function describeEnd({ tokens, first, last, reason }) {
  const parts = tokens ? [`${tokens.toLocaleString("en")} ${tokens === 1 ? "token" : "tokens"}`] : [];
  if (tokens > 1 && last > first) parts.push(`${(((tokens - 1) * 1000) / (last - first)).toFixed(1)} tokens/s`);
  if (reason !== "stop") parts.push(reason === "length" ? "cut off at the limit" : "stopped");
  return parts.join(" · ");
}

/** Answers the last of `turns`. Resolves to whether any of an answer came. */
async function answer() {
  const view = byId("answer").content.firstElementChild.cloneNode(true);
  const reply = { role: "assistant", content: "" };
  const end = {};
  let frame = 0;
  view.setAttribute("aria-busy", true);
  view.querySelector(".again").onclick = () => answerAgain(view);
  byId("messages").append(view);
  scroller.scrollTop = scroller.scrollHeight;
  showProblem(null);
  setRunning(new AbortController());
  try {
    for await (const event of events(await call("v1/chat/completions", request(), running.signal))) {
      end.tokens = event.usage?.completion_tokens ?? end.tokens;
      end.reason = event.choices[0]?.finish_reason ?? end.reason;
      for (const field of ["content", "reasoning_content"]) {
        const piece = event.choices[0]?.delta[field];
        if (!piece) continue;
        reply[field] = (reply[field] ?? "") + piece;
        end.last = performance.now();
        end.first ??= end.last;
      }
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(() => draw(view, reply)));
    }
  } catch (error) {
    if (error.name !== "AbortError") showProblem(error);
  }
  cancelAnimationFrame(frame);
  setRunning(null);
  if (!view.isConnected) return true; // a new chat has begun
  if (!end.first && !end.reason) {
    view.remove();
    return false;
  }
  following(() => {
    draw(view, reply);
    view.querySelector(".rate").textContent = describeEnd(end);
    view.setAttribute("aria-busy", false);
  });
  turns.push(reply);
  return true;
}

async function answerAgain(view) {
  const earlier = turns.pop();
  view.remove();
  if (await answer()) return;
  turns.push(earlier);
  byId("messages").append(view);
}

/** A message that gets no answer goes back into the field. */
async function send() {
  const content = byId("message").value;
  if (running || !content.trim()) return;
  if (!byId("settings").checkValidity()) {
    showSettings(true);
    byId("settings").reportValidity();
    return;
  }
  const view = element("article", content);
  view.className = "user";
  byId("messages").append(view);
  turns.push({ role: "user", content });
  setDraft("");
  if (await answer()) return;
  turns.pop();
  view.remove();
  setDraft([content, byId("message").value].filter(Boolean).join("\n"));
}

async function findModel() {
  try {
    const [{ id, max_model_len: context }] = (await (await call("v1/models")).json()).data;
    model = id;
    byId("model").textContent = id;
    byId("facts").textContent = `${id}, with a context of ${context.toLocaleString("en")} tokens`;
    document.title = `${id} · mlac`;
    showProblem(null);
  } catch (error) {
    showProblem(error);
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
byId("message").oninput = (event) => setDraft(event.target.value);
byId("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => running?.abort();
byId("new-chat").onclick = () => {
  running?.abort();
  turns = [];
  byId("messages").replaceChildren();
  showProblem(null);
  byId("message").focus();
};
byId("open-settings").onclick = () => showSettings(byId("settings").hidden);
byId("key").value = sessionStorage.getItem("key") ?? "";
byId("key").onchange = () => {
  sessionStorage.setItem("key", byId("key").value);
  findModel();
};
findModel();
