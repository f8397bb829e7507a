// What happened to the cohort afterwards: the risk of each event over time, and their next diagnoses.

import { card, shortened } from "../card.js";
import { label, titled } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { h } from "../dom.js";
import { counted, duration, percent } from "../format.js";
import { state } from "../states.js";
import { curveView } from "./curve.js";
import { doubtNote, doubtTag, HIDDEN, rateLegend, rateRow, rateTable, scaleFor, tally } from "./rates.js";

const DIAGNOSES = 10;
const CLOCKS = { readmission: "from a live discharge" };
const DEATHS = {
  unknown:
    "These records do not say how long the living were followed, so each counts until their last visit. If every " +
    "death is recorded, the risk is nearer the low end of the interval.",
  last_contact:
    "These records know only of deaths during care, and follow each patient until their last visit. This is the " +
    "risk for those who stayed in care or came back, and is not the mortality of all such patients.",
};

function eventRows({ name, n, informative, at }) {
  return at.map(({ days, risk, interval, at_risk, overall, at_least }) => {
    const [low, high] = interval ?? [];
    return { event: name, patients: n, days, at_risk, risk, low, high, overall, at_least, informative };
  });
}

function eventView(event, source) {
  const { name, n, informative, censoring, curve, at } = event;
  const top = scaleFor(at.flatMap(({ risk, interval, overall }) => [risk, overall, ...(interval ?? [])]));
  const row = ({ days, risk, interval, at_risk: atRisk, overall, hidden, at_least: atLeast }) => {
    const patients = atRisk === null ? "–" : `${atRisk} at risk`;
    const beyond =
      risk === null && h("small.notes", {}, hidden ? `${HIDDEN} patients` : "Nobody was followed this long");
    const figures = { value: risk, interval, mark: overall, max: top, atLeast, patients };
    return rateRow(informative ? "tr" : "tr.uninformative", [`Within ${duration(days)}`, beyond], figures);
  };

  return card(
    ".event",
    {
      title: [label(name), " ", !informative && doubtTag()],
      action: downloadButton(`the risk of ${label(name).toLowerCase()}`, () => eventRows(event), source),
      about: [
        h(
          "p.muted",
          {},
          `Cumulative risk among ${counted(n, "patient")}, ${CLOCKS[name] ?? "from the start of the encounter"}.`,
        ),
        rateLegend(Boolean(curve)),
      ],
    },
    name === "death" && DEATHS[censoring] && h("p.notice", {}, DEATHS[censoring]),
    curve && curveView(event),
    rateTable("Risk", `0–${percent(top)}`, h("tbody", {}, at.map(row))),
    !informative && doubtNote(),
  );
}

function nextView({ n, diagnoses }, size, source) {
  const row = (it) => {
    const fresh = it.new > 0 && h("small.notes", {}, `new for ${it.new} of them`);
    const figures = {
      value: it.share,
      interval: it.interval,
      mark: it.overall,
      atLeast: it.at_least,
      patients: tally(it, n),
    };
    return rateRow("tr", [titled(it.code), fresh], figures);
  };
  const rows = () =>
    diagnoses.map(({ code, title, interval, ...figures }) => ({
      code,
      name: label(code),
      returned: n,
      ...figures,
      low: interval?.[0],
      high: interval?.[1],
    }));
  const [body, more] = shortened(diagnoses.map(row), DIAGNOSES, "diagnoses");
  const returned =
    n === 0
      ? "No later encounter is recorded for these patients."
      : `${tally({ count: n }, size)} came back. Each share is among those who did.`;
  return card(
    ".returns",
    {
      title: "Diagnoses at their next encounter",
      action: diagnoses.length > 0 && downloadButton("the cohort’s next diagnoses", rows, source),
      about: h("p.muted", {}, returned),
    },
    diagnoses.length > 0 && [rateTable("Diagnosis", "0–100%", body), more],
  );
}

export function followUpView({ follow_up: { events, next }, size }, withheld, source) {
  if (withheld) return state("This is not shown", withheld);
  if (!events.length && next.n === 0) {
    return state("These records do not say", "They hold no time to an event, and no later encounter of these patients");
  }
  return [events.map((event) => eventView(event, source)), nextView(next, size, source)];
}
