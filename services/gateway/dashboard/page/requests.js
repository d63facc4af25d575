// The requests that are running or waiting, and the room in the KV cache.

import { byId } from "./element.js";
import { duration, number, rate } from "./words.js";

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function describeTokens({ state, prompt_tokens, cached_tokens, processed_tokens, generated_tokens }) {
  if (state !== "prefill") {
    return generated_tokens > 0 ? `${number(generated_tokens)} generated` : `a prompt of ${number(prompt_tokens)} tokens`;
  }
  const reused = cached_tokens > 0 ? ` (${number(cached_tokens)} reused)` : "";
  return `${number(processed_tokens)} of ${number(prompt_tokens)} tokens${reused}`;
}

function requestRow(request) {
  const parts = [describeTokens(request)];
  if (request.tokens_per_second !== null) parts.push(`${rate(request.tokens_per_second)} tok/s`);
  parts.push(request.seconds_left === null ? `${duration(request.seconds)} old` : `about ${duration(request.seconds_left)} left`);
  const row = element("li", { className: request.state, title: `${request.id} ${request.route}` });
  row.append(element("b", { textContent: request.state }), ` ${parts.join(" · ")}`);
  if (request.state === "prefill") {
    row.append(element("progress", { max: request.prompt_tokens, value: request.processed_tokens, ariaLabel: "Prefill" }));
  }
  return row;
}

// `status` is null while the gateway does not answer.
export function showRequests(status) {
  const load = status?.conversations;
  const others = status?.requests_of_other_keys > 0 ? ` · ${status.requests_of_other_keys} of other API keys` : "";
  byId("load").textContent = load ? `· ${load.running} running · ${load.waiting} waiting${others}` : "";
  byId("requests").replaceChildren(...(status?.requests ?? []).map(requestRow));
  byId("room").textContent = load
    ? `KV cache: room for ${number(load.tokens_total)} tokens · ${number(load.tokens_in_use)} in use · ${number(load.tokens_cached)} kept for reuse`
    : "";
}
