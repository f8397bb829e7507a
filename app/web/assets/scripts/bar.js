// A bar with an interval and a reference mark. Screen readers skip it, since its figures stand beside it.

import { h } from "./dom.js";

export function bar({ value, interval, mark, min = 0, max = 1 }) {
  const at = (x) => `${(100 * (Math.min(max, Math.max(min, x)) - min)) / (max - min || 1)}%`;
  return h(
    "span.bar",
    { "aria-hidden": "true" },
    h("i.fill", { "--from": at(Math.min(0, value)), "--to": at(Math.max(0, value)) }),
    interval && h("i.interval", { "--from": at(interval[0]), "--to": at(interval[1]) }),
    typeof mark === "number" && h("i.mark", { "--from": at(mark) }),
  );
}
