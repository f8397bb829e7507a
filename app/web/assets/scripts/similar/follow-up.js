// What happened to the cohort afterwards: the risk of each event over time, and their next diagnoses.

import { card, shortened } from "../card.js";
import { label, titled } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { h } from "../dom.js";
import { counted, duration, outOf, percent } from "../format.js";
import { state } from "../states.js";
import { curveView } from "./curve.js";
import { doubtNote, doubtTag, figure, rateLegend, rateRow, rateTable, scaleFor, tally } from "./rates.js";

const DIAGNOSES = 10;
const CLOCKS = { readmission: "from a live discharge" };

function eventRows({ name, n, informative, at }) {
  return at.map(({ days, risk, interval, at_risk, overall, at_least }) => {
    const [low, high] = interval ?? [];
    return { event: name, patients: n, days, at_risk, risk, low, high, overall, at_least, informative };
  });
}

function eventView(event, source) {
  const { name, n, informative, curve, at } = event;
  const top = scaleFor(at.flatMap(({ risk, interval, overall }) => [risk, overall, ...(interval ?? [])]));
  const row = ({ days, risk, interval, at_risk: atRisk, overall, at_least: atLeast }) => {
    const patients = atRisk === null ? "–" : `${figure(atRisk, String)} at risk`;
    const beyond =
      risk === null && h("small.notes", {}, curve ? "Nobody was followed this long" : "Too few patients to say");
    const figures = { value: risk, interval, mark: overall, max: top, atLeast, patients };
    return rateRow(informative ? "tr" : "tr.uninformative", [`Within ${duration(days)}`, beyond], figures);
  };
  const among = n === null ? "" : ` among ${counted(n, "patient")}`;
  return card(
    ".event",
    {
      title: [label(name), " ", !informative && doubtTag()],
      action: downloadButton(`the risk of ${label(name).toLowerCase()}`, () => eventRows(event), source),
      about: [
        h("p.muted", {}, `Cumulative risk${among}, ${CLOCKS[name] ?? "from the start of the encounter"}.`),
        rateLegend(),
      ],
    },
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
    diagnoses.map(({ code, title, ...figures }) => ({ code, name: label(code), returned: n, ...figures }));
  const [body, more] = shortened(diagnoses.map(row), DIAGNOSES, "diagnoses");
  const returned = `${tally({ count: n }, size)} came back. Each share is among those who did.`;
  return card(
    ".returns",
    {
      title: "Diagnoses at their next encounter",
      action: diagnoses.length > 0 && downloadButton("the cohort’s next diagnoses", rows, source),
      about: h("p.muted", {}, n === 0 ? `${outOf(0, size)} came back.` : returned),
    },
    diagnoses.length > 0 && [rateTable("Diagnosis", "0–100%", body), more],
  );
}

export function followUpView({ follow_up: followUp, size }, withheld, source) {
  if (withheld) return state("This is not shown", withheld);
  const { events = [], next } = followUp ?? {};
  if (!events.length && !next) {
    return state("These records do not say", "They have no dates of death, no readmissions and no later encounters");
  }
  return [events.map((event) => eventView(event, source)), next && nextView(next, size, source)];
}
