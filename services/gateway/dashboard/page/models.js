// The picker, which has the models that generate text.

import { setModalities } from "./attachments.js";
import { byId, setChildren, setText } from "./element.js";
import { recall, remember } from "./preferences.js";
import { call } from "./server.js";
import { modelName, shortened } from "./words.js";

const picker = byId("model");
const STATES = { loaded: " · loaded", loading: " · loading…", unloaded: "" };
let models = [];
let states = new Map();
let wanted = new URLSearchParams(location.search).get("model") ?? recall("model");

export const chosenModel = () => picker.value;
export const modelQuery = () => (picker.value ? `?model=${encodeURIComponent(picker.value)}` : "");
export const isLoaded = (name) => states.get(name) === "loaded";
export const isLoading = (name) => ["loading", "unloaded"].includes(states.get(name));

function show() {
  const options = models.map(({ id }) => {
    const option = [...picker.options].find(({ value }) => value === id) ?? new Option("", id);
    const isUnique = models.filter((other) => modelName(other.id) === modelName(id)).length === 1;
    setText(option, (isUnique ? modelName(id) : shortened(id, 200)) + (models.length > 1 ? (STATES[states.get(id)] ?? "") : ""));
    return option;
  });
  setChildren(picker, options);
  const chosen = models.find(({ id }) => id === wanted) ?? models.find(({ loaded }) => loaded) ?? models[0];
  wanted = chosen?.id ?? wanted;
  if (picker.value !== wanted) picker.value = wanted;
  picker.title = chosen?.id ?? "";
  picker.hidden = !chosen;
  byId("no-model").hidden = Boolean(chosen);
  setModalities(chosen?.modalities ?? null);
}

export async function readModels() {
  const { data } = await (await call("v1/models")).json();
  models = data.filter(({ task }) => task === "generation");
  show();
}

// Takes the `models` of /status, and reads the list again when they have changed.
export async function followModels(entries) {
  const latest = new Map(entries.map(({ id, state }) => [id, state]));
  if (JSON.stringify([...latest]) === JSON.stringify([...states])) return;
  states = latest;
  await readModels();
}

picker.addEventListener("change", () => {
  remember("model", (wanted = picker.value));
  show();
});
