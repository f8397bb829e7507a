// Asks for the likely diagnoses of the next encounter.

import { call } from "../api.js";
import { sourceLine, sourceOf } from "../card.js";
import { learn } from "../codebook.js";
import { codesIn, notices } from "../states.js";
import { diagnosesView } from "./diagnoses.js";

export async function nextDiagnoses({ history, warnings }, signal) {
  const answer = await call("predict", { body: { history, k: 100 }, signal });
  const nodes = Object.values(answer.levels).flat();
  const codes = nodes.flatMap(({ code, parent }) => (parent ? [code, parent] : [code]));
  await learn([...codes, ...codesIn(answer.warnings)], signal);
  const source = sourceOf(answer);
  return [
    notices([...warnings, ...answer.warnings]),
    nodes.length > 0 && diagnosesView(answer, history.length, source),
    sourceLine(source),
  ];
}
