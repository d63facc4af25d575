// Numbers and names, as people read them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rate = (value) => value.toFixed(value < 1 ? 2 : 1);

export function duration(exactSeconds) {
  const seconds = Math.ceil(exactSeconds);
  const minutes = Math.floor(seconds / 60);
  if (minutes === 0) return `${seconds} s`;
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// Without its publisher.
export const modelName = (id) => shortened(id.replace(/^[\w.-]+\/(?=.)/, ""), 100);

export const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1).replace(/\p{Surrogate}$/u, "")}…` : text);
