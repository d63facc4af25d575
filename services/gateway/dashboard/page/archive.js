// Chats as files: JSON, which holds everything and can be read back, and Markdown, for people.

import { branch, newId, titleFrom } from "./chat.js";
import { number, shortened } from "./words.js";

const FORMAT = "larder-chats";
const VERSION = 1;
const MOST_CHATS = 10_000;
const MOST_CHAT_MESSAGES = 10_000;
const MOST_ATTACHMENTS = 1000;

// Parts of a Blob, since all the chats may be longer than a string can be.
export function toJson(chats) {
  const entries = chats.map(({ title, system, updated, leaf, messages }, i) => `${i > 0 ? "," : ""}\n${JSON.stringify({ title, system, updated, leaf, messages })}`);
  return [`{"format": "${FORMAT}", "version": ${VERSION}, "chats": [`, ...entries, "\n]}\n"];
}

function toSection({ role, model, content, reasoning, attachments = [] }) {
  const files = attachments.map(({ name }) => `*Attached: ${name}*`);
  const thoughts = reasoning?.trim() && `**Reasoning**\n\n${reasoning.trim()}`.replace(/^/gm, "> ");
  return [`## ${role === "user" ? "You" : model || "Answer"}`, ...files, thoughts, content];
}

// The branch that is shown.
export function toMarkdown(chat) {
  const sections = branch(chat).flatMap((i) => toSection(chat.messages[i]));
  return [[`# ${chat.title}`, chat.system && `## System prompt\n\n${chat.system}`, ...sections].filter(Boolean).join("\n\n"), "\n"];
}

function check(isRight, complaint) {
  if (!isRight) throw new Error(complaint);
}

function text(value, place) {
  check(typeof (value ?? "") === "string", `${place} is not text`);
  return value ?? "";
}

function list(value, most, place) {
  check(Array.isArray(value), `${place} is not a list`);
  check(value.length <= most, `${place} has more than ${number(most)} items`);
  return value.map((item, i) => {
    check(item instanceof Object, `${place}[${i}] is not an object`);
    return [item, `${place}[${i}]`];
  });
}

function readAttachment([{ name, part }, place]) {
  const { url } = part?.image_url ?? {};
  const { format, data } = part?.input_audio ?? {};
  const isImage = typeof url === "string" && /^data:image\/(?:jpeg|png|webp|gif);base64,/.test(url);
  check(isImage || typeof data === "string", `${place} holds no image or sound`);
  return {
    name: shortened(text(name, `${place}.name`), 255),
    part: isImage ? { type: "image_url", image_url: { url } } : { type: "input_audio", input_audio: { format: text(format, `${place}.format`), data } },
  };
}

const isIndex = (value, count) => Number.isInteger(value) && value >= -1 && value < count;

function readMessage([message, place], index, all) {
  const { parent, role } = message;
  const field = (name) => text(message[name], `${place}.${name}`);
  check(role === "user" || role === "assistant", `${place}.role is neither "user" nor "assistant"`);
  check(isIndex(parent, index), `${place}.parent is not an earlier message`);
  check((all[parent]?.[0].role ?? "assistant") !== role, `${place} does not alternate with its parent`);
  const common = { parent, role, content: field("content") };
  if (role === "user") return { ...common, attachments: list(message.attachments ?? [], MOST_ATTACHMENTS, `${place}.attachments`).map(readAttachment) };
  const [model, note] = ["model", "note"].map((name) => shortened(field(name), 2000));
  return { ...common, reasoning: field("reasoning"), model, note, isFailed: message.isFailed === true, isUnfinished: message.isUnfinished === true };
}

// It gets a new id, so that an import never replaces anything.
function readChat([chat, place]) {
  const messages = list(chat.messages, MOST_CHAT_MESSAGES, `${place}.messages`).map(readMessage);
  check(isIndex(chat.leaf, messages.length) && chat.leaf >= 0, `${place}.leaf is not one of its messages`);
  const [title, system] = ["title", "system"].map((name) => text(chat[name], `${place}.${name}`));
  const updated = Number.isFinite(chat.updated) ? Math.min(chat.updated, Date.now()) : Date.now();
  return { id: newId(), title: titleFrom(title), system, updated, leaf: chat.leaf, messages };
}

// Only the fields that it knows are taken. It throws an error that names the first that is wrong.
export function fromJson(source) {
  let file;
  try {
    file = JSON.parse(source);
  } catch {
    throw new Error("it is not JSON");
  }
  check(file?.format === FORMAT, "it is not an export of this page");
  check(file.version === VERSION, "it is from another version of Larder");
  const chats = list(file.chats, MOST_CHATS, "chats").map(readChat);
  check(chats.length > 0, "it holds no chats");
  return chats;
}
