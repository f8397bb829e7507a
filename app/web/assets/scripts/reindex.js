// Starts a re-index and follows its progress.

import { call } from "./api.js";
import { announce, byId, fill, h } from "./dom.js";
import { percent } from "./format.js";
import { sentence } from "./states.js";

const POLL_MS = 1000;

async function follow(id, place) {
  const progress = h("progress", { "aria-label": "Re-index", max: 1 });
  const text = h("span");
  fill(place, h("p.job", {}, progress, text));
  for (;;) {
    // The job goes on through a lost connection or a rate limit, so those only delay the next look.
    const job = await call(`admin/jobs/${id}`).catch((error) => {
      if ([401, 403, 404].includes(error.status)) throw error;
      fill(text, `${sentence(error.message)} Trying again.`);
    });
    if (job && job.state !== "running") return job;
    if (job) {
      progress.value = job.progress;
      fill(text, `Indexing with ${job.model}: ${percent(job.progress)}. Queries go on meanwhile.`);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export async function reindex(model, whenDone) {
  const place = h("div");
  byId("job")
    .querySelectorAll(".ended")
    .forEach((old) => old.remove());
  byId("job").append(place);
  let text,
    failed = true;
  try {
    const job = await follow((await call("admin/reindex", { body: { model } })).job, place);
    failed = job.state === "failed";
    text = failed
      ? `The re-index failed, and the old index still answers. ${job.error}`
      : `Re-indexed. ${model} is active`;
  } catch (error) {
    text = error.message;
  }
  place.classList.add("ended");
  fill(place, h(failed ? "p.error" : "p.job", {}, sentence(text)));
  announce(text);
  if (!failed) whenDone();
}
