// The conversation. What a model says only ever becomes text nodes.

import { allAreAttached, hasAttachments, preview, restoreAttachments, takeAttachments } from "./attachments.js";
import { element } from "./element.js";
import { call, events } from "./server.js";
import { duration, number } from "./words.js";

const [log, form, prompt, send, stop, clear] = ["messages", "composer", "prompt", "send", "stop", "clear"].map((id) => document.getElementById(id));
let messages = [];
let running = null;

function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, i) => {
    if (i % 2 === 0) return part;
    return part[0] === "`" ? element("code", "", part.slice(1, -1)) : element("b", "", part.slice(2, -2));
  });
}

function formatted(text) {
  return text.split(/^ *```.*$/m).map((part, i) => {
    const inner = part.replace(/^\n+|\n+$/g, "");
    return i % 2 === 0 ? element("div", "", ...inline(inner)) : element("pre", "", inner);
  });
}

function summary({ predicted_n, predicted_per_second, cache_n }, reason) {
  const parts = [`${predicted_n} tokens`, `${predicted_per_second.toFixed(1)} a second`];
  if (cache_n > 0) parts.push(`${cache_n} of the prompt reused`);
  if (reason === "length") parts.push("the context is full");
  return parts.join(" · ");
}

function describeProgress({ processed, total, time_left_ms: left }, subject) {
  const amount = `Reading the ${subject}: ${number(processed)} of ${number(total)} tokens`;
  return left === undefined ? amount : `${amount} · about ${duration(left / 1000)} left`;
}

class Answer {
  message = { role: "assistant", content: "" };
  reasoning = element("div", "");
  fold = Object.assign(element("details", "", element("summary", "", "Reasoning"), this.reasoning), { hidden: true });
  body = element("div", "");
  note = element("p", "note", "Waiting…");
  view = element("article", "assistant", this.fold, this.body, this.note);

  // No token counts as read while its image is encoded, so the note explains a count that rests.
  constructor(attachments) {
    this.subject = attachments.length > 0 ? "attachments and the prompt" : "prompt";
  }

  take({ choices: [choice], prompt_progress: progress, timings }) {
    const { content, reasoning_content: reasoning } = choice.delta;
    if (progress) this.note.textContent = describeProgress(progress, this.subject);
    if (reasoning) {
      this.message.reasoning_content = (this.message.reasoning_content ?? "") + reasoning;
      this.reasoning.append(reasoning);
      this.fold.hidden = false;
      this.note.textContent = "Thinking…";
    }
    if (content) {
      this.message.content += content;
      this.body.replaceChildren(...formatted(this.message.content));
      this.note.textContent = "";
    }
    if (timings) this.note.textContent = summary(timings, choice.finish_reason);
  }
}

// It follows the answer, unless the reader has scrolled away.
function keepingUp(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

// When attachments or a long question take some of the log's room, its end stays in view.
let logHeight = log.clientHeight;
new ResizeObserver(() => {
  log.scrollTop += Math.max(0, logHeight - log.clientHeight);
  logHeight = log.clientHeight;
}).observe(log);

function setRunning(controller) {
  running = controller;
  log.ariaBusy = send.hidden = Boolean(controller);
  stop.hidden = !controller;
}

// The text is last, so that another question about the same image finds it in the prefix cache.
function contentOf(question, attachments) {
  if (attachments.length === 0) return question;
  return [...attachments.map(({ part }) => part), ...(question.trim() ? [{ type: "text", text: question }] : [])];
}

// The gateway knows a file only by its place in the request.
function describeRefusal(message, attachments, turn) {
  const named = message.replace(new RegExp(`^'messages\\[${turn}].content\\[(\\d+)]'`), (place, part) => attachments[part]?.name ?? place);
  return attachments.length > 0 ? `${named}\nThe chat goes on without what was attached.` : named;
}

async function ask(question, attachments) {
  const conversation = messages;
  const answer = new Answer(attachments);
  const previews = attachments.length > 0 ? [element("div", "attached", ...attachments.map(preview))] : [];
  let isRefused = false;
  conversation.push({ role: "user", content: contentOf(question, attachments) });
  log.append(element("article", "user", ...previews, question), answer.view);
  log.scrollTop = log.scrollHeight;
  setRunning(new AbortController());
  try {
    const body = JSON.stringify({ messages: conversation, stream: true, return_progress: true });
    const reply = await call("v1/chat/completions", { method: "POST", body, signal: running.signal });
    for await (const event of events(reply)) keepingUp(() => answer.take(event));
  } catch (error) {
    const stopped = running.signal.aborted;
    isRefused = error.isRefusal;
    const words = isRefused ? describeRefusal(error.message, attachments, conversation.length - 1) : error.message;
    keepingUp(() => (answer.note.textContent = stopped ? "Stopped." : words));
    answer.note.classList.toggle("failed", !stopped);
  }
  if (answer.message.content) {
    conversation.push(answer.message);
  } else {
    conversation.pop();
    if (conversation === messages) prompt.value ||= question;
    if (conversation === messages && !isRefused) restoreAttachments(attachments);
  }
  if (document.activeElement === stop) prompt.focus();
  setRunning(null);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // A question must not go without the file that it asks about.
  if (!(await allAreAttached()) || running) return;
  const question = prompt.value;
  if (!question.trim() && !hasAttachments()) return;
  prompt.value = "";
  prompt.focus();
  ask(question, takeAttachments());
});
prompt.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
stop.addEventListener("click", () => running?.abort());
clear.addEventListener("click", () => {
  running?.abort();
  messages = [];
  log.replaceChildren();
  takeAttachments();
  prompt.focus();
});
