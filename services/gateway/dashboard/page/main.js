// Asks the gateway how things stand once a second, while the page is in view.

import { setModalities } from "./attachments.js";
import "./chat.js";
import { Gauge } from "./gauge.js";
import { showExperts } from "./map.js";
import { showRequests } from "./requests.js";
import { call, isLocked } from "./server.js";
import { count, number, rate } from "./words.js";

const byId = (id) => document.getElementById(id);
const prefill = new Gauge(byId("prefill"), rate, 1);
const speed = new Gauge(byId("speed"), rate, 1);
const hits = new Gauge(byId("hits"), (value) => `${Math.round(100 * value)}%`, 1);
const disk = new Gauge(byId("disk"), (value) => number(Math.round(value)), 1);
let before = null;

function showServices(status) {
  for (const name of ["loader", "compute", "gateway"]) {
    const up = Boolean(status?.services[name]);
    const words = up ? [] : [status || name === "gateway" ? "down" : "unknown"];
    if (status) words.push(count(status.restarts[name], "restart"));
    if (name === "compute" && status?.swaps > 0) words.push(count(status.swaps, "swap"));
    byId(name).classList.toggle("down", !up);
    byId(name).querySelector("span").textContent = words.join(", ");
  }
  byId("trouble").textContent = status?.draining ? "stopping" : (status?.reason ?? "");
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

async function refresh() {
  try {
    const [status, experts] = await Promise.all(["status", "experts"].map(async (path) => (await call(path)).json()));
    byId("model").textContent = status.model;
    setModalities(status.modalities);
    showServices(status);
    showRequests(status);
    showGpus(status.gpus);
    if (!status.store) return;
    showStore(status.store);
    showExperts(experts.layers);
    showRates({ ...status.store, tokens: status.tokens_generated, seconds: performance.now() / 1000 }, status.tokens_per_second);
  } catch {
    showServices(null);
    showRequests(null);
  }
}

for (;;) {
  if (!document.hidden && !isLocked()) await refresh();
  await new Promise((resume) => setTimeout(resume, 1000));
}
