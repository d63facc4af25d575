// Asks the gateway how the chosen model stands once a second, while the page is in view.

import { byId, setText } from "./element.js";
import { Gauge } from "./gauge.js";
import { showExperts } from "./map.js";
import { chosenModel, followModels, modelQuery, readModels } from "./models.js";
import { showRequests } from "./requests.js";
import { call, isLocked } from "./server.js";
import { count, number, rate } from "./words.js";

const prefill = new Gauge(byId("prefill"), rate, 1);
const speed = new Gauge(byId("speed"), rate, 1);
const hits = new Gauge(byId("hits"), (value) => `${Math.round(100 * value)}%`, 1);
const disk = new Gauge(byId("disk"), (value) => number(Math.round(value)), 1);
let before = null;
let isListed = false; // whether the models have been read since the gateway last failed

// `state` is the model's. One that is not loaded has no services, and that is no fault.
function showServices(status, state) {
  const isIdle = state === "unloaded" || state === "loading";
  for (const name of ["loader", "compute", "gateway"]) {
    const up = Boolean(status?.services[name]);
    const words = up ? [] : [isIdle ? "off" : status || name === "gateway" ? "down" : "unknown"];
    if (status && (up || !isIdle)) words.push(count(status.restarts[name], "restart"));
    if (name === "compute" && status?.swaps > 0) words.push(count(status.swaps, "swap"));
    byId(name).className = up ? "" : isIdle ? "off" : "down";
    setText(byId(name).querySelector("span"), words.join(", "));
  }
  const trouble = status ? (status.draining ? "The server is stopping." : isIdle ? "" : (status.reason ?? "")) : "The server does not answer.";
  setText(byId("trouble"), isLocked() ? "" : trouble);
}

function showStore(store) {
  const [resident, total] = [store.experts_resident, store.experts_total].map(number);
  byId("resident").textContent = store.dense_bytes_loaded < store.dense_bytes
    ? `· loading, ${Math.floor((100 * store.dense_bytes_loaded) / store.dense_bytes)}%`
    : `· ${resident} of ${total} in RAM · ${(store.memory_bytes / 2 ** 30).toFixed(1)} GiB in all`;
}

function describeGpu(gpu) {
  const [used, total] = [gpu.bytes_used, gpu.bytes_total].map((bytes) => (bytes / 2 ** 30).toFixed(1));
  const state = {
    on: `${count(gpu.layers, "layer")} · ${count(gpu.experts, "expert")} · ${used} of ${total} GiB`,
    off: `off: ${gpu.reason}`,
    starting: "starting",
  }[gpu.state];
  const parts = [`GPU ${gpu.backend}:${gpu.number}`, gpu.name, state, count(gpu.picks, "pick"), count(gpu.fallbacks, "fallback")];
  return Object.assign(document.createElement("li"), { className: gpu.state, textContent: parts.filter(Boolean).join(" · ") });
}

function showGpus(gpus) {
  byId("gpus").replaceChildren(...gpus.map(describeGpu));
  byId("gpus").hidden = byId("vram").hidden = gpus.length === 0;
}

function showRates(now, rates) {
  const gain = (key) => Math.max(0, now[key] - before[key]);
  prefill.add(rates.prefill ?? NaN);
  if (before) {
    // A short answer may come and go between two looks.
    speed.add(rates.decode ?? (gain("tokens") / gain("seconds") || NaN));
    hits.add(gain("hits") / (gain("hits") + gain("misses")));
    disk.add(gain("bytes_read") / 1e6 / gain("seconds"));
  }
  before = now;
}

// `why` stands in the map's place.
function showMap(layers, why) {
  showExperts(layers);
  byId("no-map").hidden = layers.length > 0;
  setText(byId("no-map"), why);
}

function forget(why) {
  before = null;
  byId("resident").textContent = "";
  for (const gauge of [prefill, speed, hits, disk]) gauge.clear();
  showMap([], why);
}

async function refresh() {
  try {
    if (!isListed) await readModels();
    isListed = true;
    const [model, query] = [chosenModel(), modelQuery()];
    const [status, experts] = await Promise.all(["status", "experts"].map(async (path) => (await call(path + query)).json()));
    await followModels(status.models);
    if (model !== chosenModel()) return;
    const state = model ? status.models.find(({ id }) => id === model)?.state : "unloaded";
    showServices(status, state);
    showRequests(status);
    showGpus(status.gpus ?? []);
    if (status.store) {
      showStore(status.store);
      showMap(experts.layers, "");
      showRates({ ...status.store, tokens: status.tokens_generated, seconds: performance.now() / 1000 }, status.tokens_per_second);
    } else if (state !== "loaded") {
      forget(state === "unloaded" ? "This model is not loaded. Your first message loads it." : "Loading the model…");
    }
  } catch {
    isListed = false;
    showServices(null);
    showRequests(null);
  }
}

byId("model").addEventListener("change", () => {
  forget("");
  refresh();
});

export async function watch() {
  for (;;) {
    if (!document.hidden && !isLocked()) await refresh();
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}
