// The three levels as one picture: a column for each, joined by bands as thick as their degree.

import { bar } from "../bar.js";
import { label } from "../codebook.js";
import { button, h, svg } from "../dom.js";
import { percent, shortCode } from "../format.js";

const ROW = 42; // pixels
const THICKEST = 0.7; // of a node's height

export const kind = (node) => (node.in_history ? "Recurring" : "New");
export const degree = (node) => (node.degree < 0.005 ? "<0.01" : node.degree.toFixed(2));

/** Gives every node its first row and its span. Siblings stand in the order of their first category. */
function place(paths, depth = 0, row = 0) {
  return [...new Set(paths.map((path) => path[depth]))].filter(Boolean).map((node) => {
    const own = paths.filter((path) => path[depth] === node);
    const placed = { node, depth, row, span: own.length, children: place(own, depth + 1, row) };
    row += own.length;
    return placed;
  });
}

const flat = (placed) => placed.flatMap((one) => [one, ...flat(one.children)]);
const middle = ({ row, span }) => (row + span / 2) * ROW;

/** From a stack around `centre` on the left, to each child's middle on the right. */
function bands(children, centre, scale) {
  const thickness = ({ node }) => Math.max(1.5, node.degree * scale);
  let top = centre - children.reduce((sum, child) => sum + thickness(child), 0) / 2;
  return children.map((child) => {
    const width = thickness(child);
    const [a, b] = [top, middle(child) - width / 2];
    top += width;
    const d = `M0 ${a}C.5 ${a} .5 ${b} 1 ${b}v${width}C.5 ${b + width} .5 ${a + width} 0 ${a + width}z`;
    return svg(`path.${kind(child.node).toLowerCase()}`, { d });
  });
}

function box({ node, depth, row, span }, { choose, describe }) {
  const name = h("span.name", {}, label(node.code), " ", h("span.code", {}, shortCode(node.code)));
  const chance = h("strong.chance", {}, percent(node.probability));
  const more = [
    h("span.tag", {}, kind(node)),
    bar({ value: node.probability }),
    chance,
    h("span.degree", {}, degree(node)),
  ];
  const spoken = `${label(node.code)}: ${kind(node)}, chance ${percent(node.probability)}, degree ${degree(node)}`;
  return button(
    `.node.depth-${depth}.${kind(node).toLowerCase()}`,
    [name, depth === 2 ? more : chance],
    () => choose(node, depth),
    {
      "aria-label": `${["Chapter", "Block", "Category"][depth]} ${spoken}`,
      "data-node": `${depth} ${node.code}`,
      "--row": row + 1,
      "--span": span,
      onfocus: () => describe(node),
      onmouseenter: () => describe(node),
    },
  );
}

/** Each path is a [chapter, block, category]. */
export function tree(paths, actions) {
  const chapters = place(paths);
  const all = flat(chapters);
  const scale = Math.min(...all.map(({ node, span }) => (THICKEST * ROW * span) / Math.max(node.degree, 1e-9)));
  const frame = { viewBox: `0 0 1 ${paths.length * ROW}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  const gutter = (depth) => {
    const parents = all.filter((one) => one.depth === depth - 1);
    const shapes = parents.map((one) => bands(one.children, middle(one), scale));
    return svg(`svg.gutter-${depth}`, frame, shapes);
  };
  const titles = ["Chapter", "Block"].map((title, depth) =>
    h(`span.depth-${depth}`, {}, title, h("span", {}, "Chance")),
  );
  const leaf = h("span.depth-2", {}, "Category", h("span", {}, "Chance"), h("span.degree", {}, "Degree"));
  return [
    h("div.tree.tree-head", { "aria-hidden": "true" }, titles, leaf),
    h(
      "div.tree",
      { "--rows": paths.length, "--height": `${ROW}px` },
      gutter(1),
      gutter(2),
      all.map((one) => box(one, actions)),
    ),
  ];
}
