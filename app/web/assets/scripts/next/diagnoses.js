// The likely diagnoses of the next encounter, if there is one: which of them to draw, and what the figures mean.

import { card } from "../card.js";
import { label } from "../codebook.js";
import { downloadButton } from "../csv.js";
import { button, fill, h } from "../dom.js";
import { counted, percent } from "../format.js";
import { state } from "../states.js";
import { degree, kind, tree } from "./tree.js";

const PAGE = 10;
const KINDS = ["All", "New", "Recurring"];

/** Each level has its own top 100, so a faint category may lack its block or chapter, and is then left out. */
function pathsOf({ chapter, block, category }) {
  const [chapters, blocks] = [chapter, block].map((nodes) => new Map(nodes.map((node) => [node.code, node])));
  const path = (leaf) => [chapters.get(blocks.get(leaf.parent)?.parent), blocks.get(leaf.parent), leaf];
  return category.map(path).filter((nodes) => nodes.every(Boolean));
}

function explanation(node) {
  const seen = node.in_history ? "already in this patient’s history" : "not yet in this patient’s history";
  return [
    h("strong", {}, label(node.code)),
    ` is ${seen}. If there is another encounter, the chance that it lists this is ${percent(node.probability)}.`,
    ` Its degree, or share of that encounter, is ${degree(node)}.`,
  ];
}

function basisText({ returned, median_gap_days: gap }, encounters) {
  const wait = gap === null ? "" : `, after a median of ${counted(Math.round(gap), "day")}`;
  const others = `In these records ${percent(returned)} of encounters were followed by another${wait}.`;
  return `From ${counted(encounters, "encounter")} of this patient. ${others}`;
}

function legend() {
  const entry = (key, name, text) => h("p", {}, key, h("strong", {}, name), ` ${text}`);
  return h(
    "div.meanings",
    {},
    entry(h("i.swatch.chance"), "Chance", "that the next encounter lists it. Chances do not add up to 100%."),
    entry(
      h("i.swatch.band"),
      "Degree",
      "is its share of that encounter, a principal diagnosis weighing most. It is no risk.",
    ),
  );
}

function csvRows(levels) {
  const row = (level, { code, parent, probability, degree, in_history }) => {
    return { level, code, name: label(code), parent, probability, degree, in_history };
  };
  return Object.entries(levels).flatMap(([level, nodes]) => nodes.map((node) => row(level, node)));
}

export function diagnosesView({ levels, basis }, encounters, source) {
  const paths = pathsOf(levels);
  const chapters = levels.chapter.toSorted((a, b) => b.probability - a.probability);
  const hint = "Point at a box to read it in words. Choose a chapter or a block to look inside it.";
  const [picture, detail, crumb] = [h("div"), h("p.detail", {}, hint), h("span")];
  let [within, wanted, rows] = [[], "All", PAGE];

  const describe = (node) => fill(detail, explanation(node));
  const select = h(
    "select",
    {
      "aria-label": "Chapter",
      onchange: () => narrow(select.selectedIndex ? [chapters[select.selectedIndex - 1]] : []),
    },
    h("option", {}, "All chapters"),
    chapters.map((chapter) => h("option", {}, `${label(chapter.code)} (${percent(chapter.probability)})`)),
  );
  const back = () => {
    narrow(within.slice(0, -1));
    select.focus();
  };

  function narrow(nodes) {
    [within, rows] = [nodes, PAGE];
    draw();
    fill(detail, nodes.length ? explanation(nodes.at(-1)) : hint);
  }

  function redraw(change, node, depth) {
    change();
    picture.querySelector(`[data-node="${CSS.escape(`${depth} ${node.code}`)}"]`)?.focus();
  }

  function choose(node, depth) {
    if (depth === 2) return describe(node);
    const path = paths.find((nodes) => nodes[depth] === node);
    redraw(() => narrow(path.slice(0, within.at(-1) === node ? depth : depth + 1)), node, depth);
  }

  function draw() {
    const inside = paths.filter((path) => within.every((node, depth) => path[depth] === node));
    const shown = inside.filter(([, , leaf]) => wanted === "All" || kind(leaf) === wanted);
    const extend = () => {
      rows += PAGE;
      draw();
    };
    const more = button(".quiet", "Show more diagnoses", () => redraw(extend, shown[rows][2], 2));
    const none = inside.length
      ? state(`No ${wanted.toLowerCase()} diagnosis is among the likeliest here`, "Try All, or another chapter")
      : state(
          "No one diagnosis stands out here",
          "This chapter’s chance is spread over diagnoses that are each unlikely",
        );
    select.selectedIndex = chapters.indexOf(within[0]) + 1;
    fill(
      crumb,
      within[1] && h("span", {}, `› ${label(within[1].code)}`),
      within.length > 0 && button(".quiet", "Zoom out", back),
    );
    fill(picture, shown.length ? tree(shown.slice(0, rows), { choose, describe }) : none, shown.length > rows && more);
  }

  const option = (name) => {
    const onchange = () => {
      wanted = name;
      narrow(within);
    };
    const radio = h("input", { type: "radio", name: "kind", checked: name === wanted, onchange });
    return h(`label.${name.toLowerCase()}`, {}, radio, name !== "All" && h("i.swatch"), name);
  };
  draw();
  return card(
    ".next",
    {
      title: "Likely diagnoses, if there is another encounter",
      action: downloadButton("likely diagnoses", () => csvRows(levels), source),
      about: [h("p.muted", {}, basisText(basis, encounters)), legend()],
    },
    h(
      "div.explore",
      {},
      select,
      crumb,
      h("div.segments", { role: "radiogroup", "aria-label": "Show" }, KINDS.map(option)),
    ),
    picture,
    detail,
  );
}
