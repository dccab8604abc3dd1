// Formats numbers, sizes and durations for display.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const formatCount = (value) =>
  compactFormat.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

/** @param {number} ratio */
export const formatPercent = (ratio) => `${Math.round(100 * Math.min(ratio, 1))}%`;

/** @param {number} count @param {string} noun */
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} value @param {[number, string][]} units largest first */
function formatScaled(value, units) {
  const [size, name] = units.find(([size]) => value >= 0.9995 * size) ?? units[units.length - 1];
  return `${Number((value / size).toPrecision(value / size < 10 ? 2 : 3))} ${name}`;
}

/** @param {number} value */
export const formatBytes = (value) =>
  formatScaled(value, [
    [1e9, "GB"],
    [1e6, "MB"],
    [1e3, "kB"],
    [1, "B"],
  ]);

/** @param {number} value */
export const formatDuration = (value) =>
  formatScaled(value, [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
    [1e-3, "ms"],
  ]);

/** @param {string} time */
export const formatAge = (time) =>
  formatDuration(Math.max(1, Math.round((Date.now() - Date.parse(time)) / 1000)));

/** @param {number} amount @param {string} unit */
export const formatLag = (amount, unit) =>
  (unit === "seconds" ? formatDuration : unit === "bytes" ? formatBytes : formatCount)(amount);

/** @param {TaskMetrics} metrics */
export const getLoad = (metrics) => metrics.busy + metrics.waiting;

/** @param {number} ratio */
export const getLoadVariant = (ratio) => (ratio >= 0.85 ? "bad" : ratio >= 0.6 ? "warn" : "good");
