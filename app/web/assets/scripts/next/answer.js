// Asks for the likely diagnoses of the next encounter.

import { call } from "../api.js";
import { sourceLine, sourceOf } from "../card.js";
import { learn } from "../codebook.js";
import { codesIn, notices } from "../states.js";
import { diagnosesView } from "./diagnoses.js";

const UNPROVEN = {
  code: "unproven",
  detail:
    "In testing, this model was not shown to do better than the commonest diagnoses and the patient’s own history. " +
    "Its chances may say more about these records than about this patient",
  items: [],
};

export async function nextDiagnoses({ history, warnings }, signal) {
  const answer = await call("predict", { body: { history, k: 100 }, signal });
  const nodes = Object.values(answer.levels).flat();
  const codes = nodes.flatMap(({ code, parent }) => (parent ? [code, parent] : [code]));
  await learn([...codes, ...codesIn(answer.warnings)], signal);
  const source = sourceOf(answer);
  return [
    notices([...warnings, ...answer.warnings, ...(nodes.length && !answer.informative ? [UNPROVEN] : [])]),
    nodes.length > 0 && diagnosesView(answer, history.length, source),
    sourceLine(source),
  ];
}
