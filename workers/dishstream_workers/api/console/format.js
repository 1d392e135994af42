export const formatCount = (number) => number.toLocaleString("en");

export const formatPlural = (number, noun, plural = `${noun}s`) =>
  `${formatCount(number)} ${number === 1 ? noun : plural}`;

export const formatDishCount = (number) => formatPlural(number, "dish", "dishes");

export const formatSource = (source) => source || "no source";

export function formatDuration(seconds) {
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export const formatName = (name) => name.replaceAll("_", " ");

export const formatPercent = (fraction) => `${Number((fraction * 100).toFixed(1))}%`;

/** Rounds down and caps at 99.9%, so that a prediction never appears certain. */
export const formatProbability = (probability) =>
  `${Math.min(999, Math.floor(probability * 1000 + 1e-6)) / 10}%`;

export function formatValue(value) {
  if (value === null) return "not sure";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return value === "non_veg" ? "non-veg" : formatName(value);
}

export const formatPartName = (part) =>
  part === "text" ? "dishes" : part.replace(/^photo\/(.*)/, "photos ($1)");

export function formatTime(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const dateOptions = isToday ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], {
    ...dateOptions,
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });
}

/** Splits at commas and line breaks, but not inside brackets. */
export const splitList = (text) =>
  text
    .split(/\n|,(?![^()]*\))/)
    .map((item) => item.trim())
    .filter(Boolean);
