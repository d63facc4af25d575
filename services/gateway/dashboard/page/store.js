// The chats in IndexedDB: a header for each, and a record for each message, so that saving an answer
// does not write the images again. A change is one transaction, and happens wholly or not at all.

const outcome = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});
const messagesOf = (id) => IDBKeyRange.bound([id, 0], [id, Infinity]);
const written = new WeakMap(); // for each chat, its messages as they are in the store
let database = null;

async function open() {
  const request = indexedDB.open("larder", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("headers", { keyPath: "id" });
    request.result.createObjectStore("messages");
  };
  const opened = await outcome(request);
  opened.onclose = opened.onversionchange = () => {
    opened.close();
    database = null;
  };
  return opened;
}

async function transact(mode, work) {
  const transaction = (database ??= await open()).transaction(["headers", "messages"], mode);
  const end = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave up"));
  });
  const working = work(transaction.objectStore("headers"), transaction.objectStore("messages")).catch((error) => {
    if (!transaction.error) transaction.abort();
    throw transaction.error ?? error;
  });
  return (await Promise.all([working, end]))[0];
}

export const readHeaders = () => transact("readonly", async (headers) => outcome(headers.getAll()));

// Null if there is none.
export function readChat(id) {
  return transact("readonly", async (headers, records) => {
    const [header, messages] = await Promise.all([headers.get(id), records.getAll(messagesOf(id))].map(outcome));
    if (!header) return null;
    const chat = { ...header, messages };
    written.set(chat, [...messages]);
    return chat;
  });
}

// False, with nothing written, if another tab has changed or deleted it since it was read.
export async function writeChat(chat) {
  const { messages: live, ...header } = chat;
  const messages = [...live];
  const before = header.revision > 0 ? written.get(chat) : [];
  const isWritten = await transact("readwrite", async (headers, records) => {
    const stored = await outcome(headers.get(header.id));
    if ((stored?.revision ?? 0) !== header.revision) return false;
    headers.put({ ...header, title: stored?.title ?? header.title, revision: header.revision + 1 });
    messages.forEach((message, i) => message === before[i] || records.put(message, [header.id, i]));
    return true;
  });
  if (isWritten) {
    written.set(chat, messages);
    ++chat.revision;
  }
  return isWritten;
}

export function addChats(chats) {
  return transact("readwrite", async (headers, records) => {
    for (const { messages, ...header } of chats) {
      headers.add({ ...header, revision: 1 });
      for (const [i, message] of messages.entries()) {
        const request = records.add(message, [header.id, i]);
        if (i % 200 === 0) await outcome(request); // which lets the page draw
      }
    }
  });
}

export function writeTitle(id, title) {
  return transact("readwrite", async (headers) => {
    const stored = await outcome(headers.get(id));
    if (stored) headers.put({ ...stored, title });
  });
}

export function eraseChat(id) {
  return transact("readwrite", async (headers, records) => {
    headers.delete(id);
    records.delete(messagesOf(id));
  });
}
