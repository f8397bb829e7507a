// What stands in an answer's place: waiting, slow, empty or failed. And the warnings that stand above one.

import { Problem } from "./api.js";
import { isCode, label, titled } from "./codebook.js";
import { announce, button, fill, h } from "./dom.js";
import { counted } from "./format.js";

const SLOW_AFTER_MS = 3000;
const NAMED_ITEMS = 50;
const HEADINGS = {
  busy: "The server is busy",
  ehr_unavailable: "The chart could not be read",
  forbidden: "You do not have access to this",
  invalid_input: "Something in the question is not valid",
  no_model: "No model is ready for this yet",
  no_predictor: "This model does not predict diagnoses",
  not_ready: "The server is getting ready",
  nothing_usable: "There is nothing to go on yet",
  patient_limit: "You have reached today’s limit of patients",
  rate_limited: "Too many requests for now",
  store_unavailable: "The database is unavailable",
  unreachable: "Nearcase cannot be reached",
};
const LASTING = ["forbidden", "invalid_input", "no_predictor", "not_found", "nothing_usable"];
const GRAVE = [
  "deceased",
  "extreme_values",
  "impossible_values",
  "no_close_match",
  "partial_chart",
  "unlike_cohort",
  "unproven",
  "unusual_age",
];
const running = new WeakMap();

export const sentence = (text) => (/[.?]$/.test(text) ? text : `${text}.`);

export function state(heading, text, ...actions) {
  return h("div.state", {}, h("h3", {}, heading), h("p", {}, sentence(text)), actions);
}

export function cancel(place) {
  running.get(place)?.abort();
  place.removeAttribute("aria-busy");
}

const skeleton = () => h("div.skeleton", {}, h("span.unseen", {}, "Loading"), h("i"), h("i"), h("i"), h("i"));

/** Fills `place` with what `make(signal)` gives. A later call for the same place cancels this one. */
export async function present(place, make, waiting = skeleton()) {
  cancel(place);
  const controller = new AbortController();
  running.set(place, controller);
  const retry = button("", "Try again", () => present(place, make, waiting));
  const stop = () => {
    cancel(place);
    fill(place, state("Stopped", "The question was cancelled", retry));
    retry.focus();
  };
  const slow = setTimeout(() => {
    if (controller.signal.aborted) return;
    const text = "The server may be busy. The answer will appear here when it comes";
    fill(place, state("This is taking longer than usual", text, button("", "Stop waiting", stop)));
    announce("This is taking longer than usual");
  }, SLOW_AFTER_MS);
  fill(place, waiting);
  place.setAttribute("aria-busy", "true");
  const content = await make(controller.signal).catch((error) => {
    if (controller.signal.aborted) return null;
    if (!(error instanceof Problem)) reportError(error);
    const failure = state(HEADINGS[error.code] ?? "That did not work", error.message);
    failure.setAttribute("role", "alert");
    if (!LASTING.includes(error.code)) failure.append(retry);
    return failure;
  });
  clearTimeout(slow);
  if (controller.signal.aborted) return;
  place.removeAttribute("aria-busy");
  fill(place, content);
}

export const codesIn = (warnings) => warnings.flatMap(({ items }) => items.slice(0, NAMED_ITEMS)).filter(isCode);

export function notices(warnings) {
  const grave = ({ code }) => GRAVE.includes(code);
  return [...warnings.filter(grave), ...warnings.filter((warning) => !grave(warning))].map((warning) => {
    const { items } = warning;
    const detail = warning.detail.replace(/(?<=\bIs )\S+(?= in )/g, (name) => label(name).toLowerCase());
    if (!items.length) return h(grave(warning) ? "p.notice.grave" : "p.notice", {}, sentence(detail));
    const named = items.slice(0, NAMED_ITEMS).map((item) => h("li", {}, isCode(item) ? titled(item) : item));
    const rest = items.length > NAMED_ITEMS && h("li", {}, `and ${items.length - NAMED_ITEMS} more`);
    const summary = h("summary", {}, sentence(detail), " ", h("u", {}, counted(items.length, "item")));
    return h(
      grave(warning) ? "details.notice.grave" : "details.notice",
      { open: grave(warning) },
      summary,
      h("ul", {}, named, rest),
    );
  });
}
