// A conversation, as plain data. Its messages form a tree, to which an edit or another answer only
// adds: each has the index of its `parent`, or -1, and `leaf` ends the branch that is shown.
//
// A message is { parent, role, content }. A question may have `attachments`, and an answer
// `reasoning`, `model`, `note` and `isFailed`. One that changes is replaced, which is how the store
// knows what to write.

import { shortened } from "./words.js";

export const LONGEST_TITLE = 120;

// crypto.randomUUID is missing over plain HTTP.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const newChat = (system) => ({ id: newId(), title: "", system, updated: Date.now(), revision: 0, leaf: -1, messages: [] });

export const titleFrom = (text) => shortened(text.trimStart().slice(0, 4 * LONGEST_TITLE).replace(/\s+/g, " ").trim(), LONGEST_TITLE) || "Untitled";

// Gives its index.
export function addMessage(chat, message) {
  chat.title ||= titleFrom(message.content.trim() || (message.attachments?.[0]?.name ?? ""));
  chat.updated = Date.now();
  return (chat.leaf = chat.messages.push(message) - 1);
}

// The indices from the first message to `last`.
export function branch({ messages, leaf }, last = leaf) {
  const indices = [];
  for (let i = last; i >= 0; i = messages[i].parent) indices.push(i);
  return indices.reverse();
}

// The indices of a message and its alternatives, oldest first.
export const versions = ({ messages }, index) => messages.flatMap(({ parent }, i) => (parent === messages[index].parent ? i : []));

// The last message that was written below this one.
export function newestLeaf({ messages }, index) {
  const below = new Set([index]);
  messages.forEach(({ parent }, i) => below.has(parent) && below.add(i));
  return [...below].at(-1);
}
