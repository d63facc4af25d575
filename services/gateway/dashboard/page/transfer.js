// The buttons that export and import chats.

import { toJson, toMarkdown } from "./archive.js";
import { current, describeFault, find, importChats, listed } from "./chats.js";
import { byId, element } from "./element.js";
import { dismiss, notify } from "./notice.js";
import { showPane } from "./panes.js";

const MOST_FILE_MIB = 500; // about the longest string that a browser makes
const [dialog, picker] = ["exports", "import-picker"].map(byId);

function download(parts, title, ending) {
  const name = title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().replaceAll(" ", "-").slice(0, 60) || "chat";
  const href = URL.createObjectURL(new Blob(parts));
  Object.assign(element("a", ""), { href, download: `${name}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const EXPORTS = {
  markdown: () => download(toMarkdown(current), current.title, "md"),
  json: () => download(toJson([current]), current.title, "json"),
  all: async () => download(toJson((await Promise.all(listed().map(({ id }) => find(id)))).filter(Boolean)), "larder-chats", "json"),
};

byId("export").onclick = () => {
  for (const choice of dialog.querySelectorAll("[value]")) choice.disabled = (choice.value === "all" ? listed() : current.messages).length === 0;
  dialog.showModal();
};
dialog.querySelector("form").onsubmit = async ({ submitter }) => {
  try {
    await EXPORTS[submitter.value]?.();
  } catch (error) {
    notify(`Nothing was exported: ${describeFault(error)}.`);
  }
};

async function read(file) {
  if (file.size > MOST_FILE_MIB * 2 ** 20) return { fault: `it is larger than ${MOST_FILE_MIB} MiB` };
  const worker = new Worker("import-worker.js", { type: "module" });
  return new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = () => resolve({ fault: "the page's reader did not load" });
    worker.postMessage(file);
  }).finally(() => worker.terminate());
}

byId("import").onclick = () => picker.click();
picker.onchange = async () => {
  const [file] = picker.files;
  picker.value = ""; // so that the same file can be picked again
  if (!file) return;
  dismiss();
  const { chats, fault } = await read(file);
  if (fault) notify(`${file.name} is not imported: ${fault}.`);
  else await importChats(chats);
  showPane("chat");
};
