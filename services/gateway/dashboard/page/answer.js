// Asks the model, and streams its answer into a chat.

import { addMessage, branch } from "./chat.js";
import { announce, answering, save } from "./chats.js";
import { chosenModel, isLoading, readModels } from "./models.js";
import { call, events } from "./server.js";
import { sampling } from "./settings.js";
import { count, duration, number, rate } from "./words.js";

const SAVE_EVERY_MS = 3000;
const SHOW_EVERY_MS = 30;

const isEmptyFailure = (message) => message?.isFailed && !message.content;

// A question that got only an error is left out, or it might fail every later one too.
function turnsOf(chat, question) {
  const all = branch(chat, question).map((i) => chat.messages[i]);
  const kept = all.filter((message, i) => !isEmptyFailure(message) && !isEmptyFailure(all[i + 1]));
  return chat.system ? [{ role: "system", content: chat.system }, ...kept] : kept;
}

// The text is last, so that another question about the same image finds it in the prefix cache.
function toRequest({ role, content, reasoning, attachments = [] }) {
  if (attachments.length === 0) return { role, content, reasoning_content: reasoning || undefined };
  return { role, content: [...attachments.map(({ part }) => part), ...(content.trim() ? [{ type: "text", text: content }] : [])] };
}

// The gateway knows a file only by its place in the request.
function describeFailure(error, turns) {
  if (error instanceof TypeError) return "The server cannot be reached.";
  return error.message.replace(/^'messages\[(\d+)]\.content\[(\d+)]'/, (place, turn, part) => turns[turn]?.attachments?.[part]?.name ?? place);
}

// No token counts as read while its image is encoded, so the note explains a count that rests.
function describeProgress({ processed, total, time_left_ms: left }, hasAttachments) {
  const amount = `Reading the ${hasAttachments ? "attachments and the prompt" : "prompt"}: ${number(processed)} of ${number(total)} tokens`;
  return left === undefined ? amount : `${amount} · about ${duration(left / 1000)} left`;
}

function summary({ predicted_n, predicted_per_second, cache_n }, reason) {
  const parts = [count(predicted_n, "token"), `${rate(predicted_per_second)} a second`];
  if (cache_n > 0) parts.push(`${number(cache_n)} of the prompt reused`);
  if (reason === "length") parts.push("cut off by the token limit or the context");
  return parts.join(" · ");
}

function withEvent(message, { choices: [choice], prompt_progress: progress, timings }, hasAttachments) {
  const { content, reasoning_content: reasoning } = choice.delta;
  const next = { ...message, content: message.content + (content ?? ""), reasoning: message.reasoning + (reasoning ?? "") };
  if (progress) next.note = describeProgress(progress, hasAttachments);
  if (content || reasoning) next.note = "";
  if (timings) next.note = summary(timings, choice.finish_reason);
  return next;
}

// Adds an answer to the message at the index `question`.
export async function answer(chat, question) {
  const controller = new AbortController();
  const turns = turnsOf(chat, question);
  const index = addMessage(chat, { parent: question, role: "assistant", content: "", reasoning: "", model: chosenModel(), note: "Waiting…", isUnfinished: true });
  const change = (fields) => (chat.messages[index] = { ...chat.messages[index], ...fields });
  const saving = setInterval(() => save(chat), SAVE_EVERY_MS);
  let showing = null;
  if (isLoading(chosenModel())) change({ note: "Loading the model…" });
  answering.set(chat, controller);
  save(chat);
  try {
    if (!chosenModel()) await readModels();
    const { model } = change({ model: chosenModel() });
    const body = JSON.stringify({ ...sampling(), model, messages: turns.map(toRequest), stream: true, return_progress: true });
    for await (const event of events(await call("v1/chat/completions", { method: "POST", body, signal: controller.signal }))) {
      change(withEvent(chat.messages[index], event, turns.at(-1).attachments?.length > 0));
      showing ??= setTimeout(() => {
        showing = null;
        announce();
      }, SHOW_EVERY_MS);
    }
  } catch (error) {
    change(controller.signal.aborted ? { note: "Stopped." } : { note: describeFailure(error, turns), isFailed: true });
  }
  change({ isUnfinished: false });
  clearInterval(saving);
  answering.delete(chat);
  save(chat);
}
