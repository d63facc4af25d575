// The chats of this tab: which one is shown, which are being answered, and which the store lacks.
// Tabs tell each other of changes. Where two change one chat, the later change becomes a copy.

import { newChat, newId, titleFrom } from "./chat.js";
import { dismiss, notify } from "./notice.js";
import { defaultSystemPrompt } from "./preferences.js";
import { addChats, eraseChat, readChat, readHeaders, writeChat, writeTitle } from "./store.js";

const tabs = new BroadcastChannel("chats");
const listeners = [];
const unsaved = new Set();
const refused = new Set(); // those of the unsaved that the store would not take
const erased = new WeakSet();
let headers = [];
let queue = Promise.resolve();

export const answering = new Map(); // for a chat, the AbortController of its answer
export let current = newChat(defaultSystemPrompt());

export const onChange = (listener) => listeners.push(listener);
export const announce = () => listeners.forEach((listener) => listener());
export const isRefused = (id) => [...refused].some((chat) => chat.id === id);

const inMemory = () => [current, ...unsaved, ...answering.keys()];
export const find = async (id) => inMemory().find((chat) => chat.id === id) ?? readChat(id);

// Headers, newest first.
export function listed() {
  const all = new Map([...inMemory().filter((chat) => chat.messages.length > 0), ...headers].map((chat) => [chat.id, chat]));
  return [...all.values()].sort((a, b) => b.updated - a.updated);
}

export const describeFault = (error) => (error.name === "QuotaExceededError" ? "the browser's storage is full" : error.message);

// Work on the store goes in order. `failure` opens the notice if it fails.
function inTurn(failure, work) {
  return (queue = queue.then(work).catch((error) => notify(`${failure}: ${describeFault(error)}.`)).then(announce));
}

async function publish() {
  tabs.postMessage(null);
  headers = await readHeaders();
}

function show(chat) {
  current = chat;
  history.replaceState(null, "", location.pathname + location.search + (chat.revision > 0 ? `#${chat.id}` : ""));
}

export function startChat() {
  show(newChat(defaultSystemPrompt()));
  announce();
}

export const openChat = (id) => inTurn("The chat cannot be read", async () => show((await find(id)) ?? current));

async function write(chat) {
  if (!(await writeChat(chat))) {
    Object.assign(chat, { id: newId(), revision: 0, title: titleFrom(`Copy of ${chat.title}`) });
    await writeChat(chat);
    notify("Another tab changed this chat, so your version is kept as a copy.");
  }
  if (refused.delete(chat) && refused.size === 0) dismiss();
  if (chat === current) show(chat);
  await publish();
}

const turns = new WeakMap(); // for a chat, how often it has been asked to be saved

export function save(chat) {
  if (chat.messages.length === 0 || erased.has(chat)) return announce();
  const turn = (turns.get(chat) ?? 0) + 1;
  turns.set(chat, turn);
  unsaved.add(chat);
  announce();
  return inTurn("The chat is not saved", async () => {
    if (turns.get(chat) !== turn || erased.has(chat)) return;
    try {
      await write(chat);
      if (turns.get(chat) === turn) unsaved.delete(chat);
    } catch (error) {
      refused.add(chat);
      notify(`The chat is not saved: ${describeFault(error)}. It stays in this tab. Export it, or delete other chats to make room.`);
    }
  });
}

export function renameChat(id, text) {
  return inTurn("The chat is not renamed", async () => {
    for (const chat of inMemory()) if (chat.id === id) chat.title = titleFrom(text);
    await writeTitle(id, titleFrom(text));
    await publish();
  });
}

export function deleteChat(id) {
  return inTurn("The chat is not deleted", async () => {
    await eraseChat(id);
    for (const chat of inMemory().filter((other) => other.id === id)) {
      erased.add(chat);
      answering.get(chat)?.abort();
      for (const group of [answering, unsaved, refused]) group.delete(chat);
    }
    if (current.id === id) startChat();
    await publish();
    refused.forEach(save);
  });
}

export function importChats(chats) {
  return inTurn("Nothing was imported", async () => {
    await addChats(chats);
    await publish();
    show(await readChat(chats[0].id));
  });
}

// A chat that is in use here is left as it is, and its next save finds the conflict.
function catchUp() {
  return inTurn("The saved chats cannot be read", async () => {
    headers = await readHeaders();
    const [chat, header] = [current, headers.find(({ id }) => id === current.id)];
    const isFree = () => chat === current && !unsaved.has(chat) && !answering.has(chat) && !document.querySelector(".editor");
    chat.title = header?.title ?? chat.title;
    if ((header?.revision ?? 0) === chat.revision || !isFree()) return;
    const latest = await readChat(chat.id);
    if (isFree()) show(latest ?? newChat(defaultSystemPrompt()));
  });
}

tabs.onmessage = catchUp;
addEventListener("hashchange", () => openChat(location.hash.slice(1)));
addEventListener("beforeunload", (event) => (unsaved.size > 0 || answering.size > 0) && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden && [...answering.keys()].forEach(save));
catchUp();
if (location.hash) openChat(location.hash.slice(1));
