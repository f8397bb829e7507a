// Starts a re-index or a switch of model, and shows the server's jobs, whoever started them.

import { call } from "../api.js";
import { announce, byId, fill, h } from "../dom.js";
import { moment, percent } from "../format.js";
import { sentence } from "../states.js";

const [BUSY_MS, IDLE_MS] = [1000, 5000];
const progress = h("progress", { "aria-label": "Re-index", max: 1 });
let timer, onEnd, lastEnded;

function describe({ model, state, progress: share, error, started }) {
  const job = `The re-index with model ${model}${started ? `, started ${moment(started)},` : ""}`;
  if (state === "failed") return h("p.error", {}, sentence(`${job} failed, and left the index as it was. ${error}`));
  if (state === "done") return h("p.job", {}, `${job} is done.`);
  progress.value = share;
  return h("p.job", {}, progress, `${job} is at ${percent(share)}. Queries go on meanwhile.`);
}

/** Shows the latest job, and looks again soon, for as long as the Admin view is open. */
async function look() {
  let running = false;
  if (byId("admin-view").hidden) return;
  try {
    const [job] = (await call("admin/jobs", { query: { limit: 1 } })).items;
    running = job?.state === "running";
    fill(byId("job"), job && describe(job));
    const ended = job && !running ? job.id : null;
    if (ended && lastEnded !== undefined && ended !== lastEnded) {
      announce(byId("job").textContent);
      onEnd();
    }
    lastEnded = ended;
  } catch (error) {
    fill(byId("job"), h("p.error", {}, `The progress of jobs is not known. ${sentence(error.message)}`));
  }
  clearTimeout(timer);
  timer = setTimeout(look, running ? BUSY_MS : IDLE_MS);
}

/** `whenEnded` is called each time that a job ends. */
export function watchJobs(whenEnded) {
  [onEnd, lastEnded] = [whenEnded, undefined];
  look();
}

/** `active` is the model that the page shows as active. The server refuses if it has changed. */
export async function reindex(model, active) {
  fill(byId("job-error"));
  try {
    await call("admin/reindex", { body: { model, if_active: active } });
  } catch (error) {
    const changed = "Nothing was started: somebody has switched the model since this list was shown";
    fill(byId("job-error"), sentence(error.code === "model_changed" ? changed : error.message));
    onEnd();
  }
  await look();
}
