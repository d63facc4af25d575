// The images and sounds that wait for the next message: picked, pasted or dropped.

import { byId, element, iconButton } from "./element.js";

const MOST_FILE_MIB = 64;
const IMAGE_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
const SOUND_FORMATS = { wav: "wav", wave: "wav", flac: "flac", mp3: "mp3", ogg: "ogg", oga: "ogg", opus: "ogg" };

const [chat, tray, note, picker, attach, prompt] = ["chat", "tray", "refusals", "picker", "attach", "prompt"].map(byId);
let modalities = null; // until the gateway has said
let waiting = []; // of { name, part }, where `part` is what a request holds
let reading = Promise.resolve();

export function setModalities(known) {
  modalities = known;
  const sounds = Object.keys(SOUND_FORMATS).map((ending) => `.${ending}`);
  picker.accept = [...(known?.vision ? IMAGE_TYPES : []), ...(known?.audio ? sounds : [])].join();
}

export function preview({ name, part }) {
  if (!part.image_url) return element("span", "sound", name);
  return Object.assign(element("img", "thumbnail"), { loading: "lazy", src: part.image_url.url, alt: name, title: name });
}

// An item of a tray. `remove` is given that item.
export function removable(attachment, remove) {
  const item = element("li", "", preview(attachment), iconButton("close", `Remove ${attachment.name}`, () => remove(item)));
  return item;
}

function show(attachments) {
  waiting = attachments;
  tray.replaceChildren(...waiting.map((attachment) => removable(attachment, () => {
    show(waiting.filter((other) => other !== attachment));
    prompt.focus();
  })));
}

// Waits for the files that are being read, and says whether none of those was refused.
export async function allAreAttached() {
  const before = note.childElementCount;
  await reading;
  return note.childElementCount === before;
}

export const hasAttachments = () => waiting.length > 0;

export function takeAttachments() {
  const taken = waiting;
  show([]);
  note.textContent = "";
  return taken;
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("it cannot be read"));
    reader.readAsDataURL(file);
  });
}

async function partOf(file) {
  const format = SOUND_FORMATS[file.name.split(".").pop().toLowerCase()];
  const isSound = typeof format === "string";
  if (!isSound && !IMAGE_TYPES.includes(file.type)) {
    throw new Error(`it is not a JPEG, PNG, WebP or GIF image${modalities?.audio ? ", or a WAV, FLAC, MP3 or Ogg sound" : ""}`);
  }
  if (modalities?.[isSound ? "audio" : "vision"] === false) throw new Error(`this model takes no ${isSound ? "sounds" : "images"}`);
  if (file.size === 0) throw new Error("it is empty");
  if (file.size > MOST_FILE_MIB * 2 ** 20) throw new Error(`it is larger than ${MOST_FILE_MIB} MiB`);
  const url = await dataUrl(file);
  if (isSound) return { type: "input_audio", input_audio: { format, data: url.slice(url.indexOf(",") + 1) } };
  await new Promise((resolve, reject) => {
    Object.assign(new Image(), { onload: resolve, onerror: () => reject(new Error("it is damaged")), src: url });
  });
  return { type: "image_url", image_url: { url } };
}

function add([...files]) {
  note.textContent = "";
  prompt.focus();
  reading = reading.then(async () => {
    for (const file of files) {
      try {
        const part = await partOf(file);
        show([...waiting, { name: file.name, part }]);
      } catch (error) {
        note.append(element("div", "", `${file.name} is not attached: ${error.message}.`));
      }
    }
  });
}

attach.addEventListener("click", () => {
  if (modalities && !modalities.vision && !modalities.audio) note.textContent = "This model takes no images or sounds.";
  else picker.click();
});
picker.addEventListener("change", () => {
  add(picker.files);
  picker.value = ""; // so that the same file can be picked again
});

document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // A word processor or a spreadsheet copies a picture of its text too.
  if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  add(files);
});

// Anywhere on the page, since a browser would leave it for a file that was dropped beside the chat.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    chat.classList.toggle("target", type === "dragover");
    if (type === "drop") add(event.dataTransfer.files);
  });
}
