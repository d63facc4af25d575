// Calls the gateway. The API key is asked for when it is needed, and kept for this tab alone.

const dialog = document.querySelector("#unlock");
dialog.addEventListener("close", () => {
  sessionStorage.setItem("key", document.querySelector("#key").value.replace(/[^!-~]/g, ""));
});

// While the key is being asked for, any call would only be refused.
export const isLocked = () => dialog.open;

export async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const reply = await fetch(path, { ...options, headers: key ? { "x-api-key": key } : {} });
  if (reply.ok) return reply;
  if (reply.status === 401 && !dialog.open && key === sessionStorage.getItem("key")) dialog.showModal();
  const body = await reply.json().catch(() => null); // a proxy's error is no JSON
  throw new Error(body?.error?.message ?? `The server answered with status ${reply.status}.`);
}

export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (pending + part.value).split("\n");
    pending = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The answer broke off.");
}
