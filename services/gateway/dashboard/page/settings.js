// The dialog for the system prompt and sampling. A field's name is the request's, and one that is
// empty is not sent.

import { current, save } from "./chats.js";
import { byId } from "./element.js";
import { chosenModel, isLoaded, modelQuery } from "./models.js";
import { recall, remember } from "./preferences.js";
import { call } from "./server.js";

const [dialog, system] = ["settings", "system"].map(byId);
const fields = [...byId("sampling").elements];

export function sampling() {
  const set = fields.filter(({ name }) => recall(name) !== "");
  return Object.fromEntries(set.map(({ name, type }) => [name, type === "number" ? Number(recall(name)) : recall(name)]));
}

// Only a model that is loaded is asked for them.
async function showDefaults() {
  for (const field of fields) field.placeholder = "default";
  if (!isLoaded(chosenModel())) return;
  const { params } = (await (await call(`props${modelQuery()}`)).json()).default_generation_settings;
  for (const field of fields) if (params[field.name] >= 0) field.placeholder = `default: ${Number(params[field.name].toPrecision(4))}`;
}

byId("configure").onclick = () => {
  system.value = current.system;
  for (const field of fields) field.value = recall(field.name);
  showDefaults().catch(() => {}); // the header says that the server is down
  dialog.showModal();
};
byId("cancel-settings").onclick = () => dialog.close();
dialog.querySelector("form").onsubmit = () => {
  for (const field of fields) remember(field.name, field.value);
  const text = system.value.trim() ? system.value : "";
  if (text === current.system) return;
  remember("system", text);
  current.system = text;
  save(current);
};
