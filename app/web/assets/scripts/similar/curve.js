// The cumulative risk of one event over time. Screen readers skip it, since the table under it has the figures.

import { h, svg } from "../dom.js";
import { duration, percent } from "../format.js";
import { scaleFor } from "./rates.js";

const [WIDTH, HEIGHT] = [1000, 100];

/** The corners of a step function through `points`, which goes on level until `end`. */
function steps(points, end) {
  const within = points.filter(([days]) => days <= end);
  return within.flatMap(([days, risk], place) => [
    [days, risk],
    [within[place + 1]?.[0] ?? end, risk],
  ]);
}

export function curveView({ curve, band, overall_curve: overall, until, at }) {
  const last = at.at(-1).days;
  const end = Math.min(last, until);
  const [own, all] = [steps(curve, end), overall.filter(([days]) => days <= last)];
  const [low, high] = [1, 2].map((side) =>
    steps(
      band.map((point) => [point[0], point[side]]),
      end,
    ),
  );
  const top = scaleFor([...[...own, ...all, ...high].map(([, risk]) => risk), ...at.map((point) => point.overall)]);
  const points = (corners) =>
    corners.map(([days, risk]) => `${(WIDTH * days) / last},${HEIGHT * (1 - risk / top)}`).join(" ");
  const line = (selector, ...corners) => svg(`polyline${selector}`, { points: points(corners) });
  const levels = [0, top / 2, top];
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
    levels.map((risk) => line(".grid", [0, risk], [last, risk])),
    at.map(({ days }) => line(".grid", [days, 0], [days, top])),
    svg("polygon.band", { points: points([...high, ...low.reverse()]) }),
    line(".overall", ...all),
    line(".own", ...own),
  );
  const tick = ({ days, at_risk: atRisk }) =>
    h("span.tick", { "--at": `${(100 * days) / last}%` }, duration(days), h("strong", {}, atRisk));
  return h(
    "div.curve",
    { "aria-hidden": "true" },
    picture,
    levels.map((risk) => h("span.level", { "--at": `${(100 * risk) / top}%` }, percent(risk))),
    h("span.axis", {}, "At risk"),
    at.map(tick),
  );
}
