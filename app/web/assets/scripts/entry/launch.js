// The patient whose chart the EHR opened the page from.

import { call } from "../api.js";
import { byId, fill } from "../dom.js";
import { day } from "../format.js";
import { cancel, present, state } from "../states.js";
import * as editor from "./editor.js";

const place = byId("launching");

function stop() {
  cancel(place);
  fill(place);
}

export function openLaunched(launch) {
  const read = async (signal) => {
    const { patient, history, titles, warnings } = await call("launch/chart", { body: { launch }, signal });
    const born = patient.birth_date?.length === 10 ? day(patient.birth_date) : patient.birth_date;
    const origin = `${patient.name ?? "The chart’s patient"}${born ? `, born ${born}` : ""}`;
    const chart = { encounters: history, whole: true, origin, warnings };
    await editor.load({ ...chart, titles: new Map(Object.entries(titles)) }, signal);
  };
  present(place, read, state("Reading the chart", "The EHR may take up to half a minute"));
}

// If the user enters another patient while the chart loads, that patient is kept.
for (const action of ["input", "submit", "reset"]) editor.form.addEventListener(action, stop, { capture: true });
for (const form of [byId("open"), byId("paste-form")]) form.addEventListener("submit", stop);
