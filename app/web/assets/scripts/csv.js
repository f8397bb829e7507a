// A table as a CSV file, in which every row names the model and the time of the answer.

import { button, h } from "./dom.js";

// A spreadsheet would run the first of these as a formula, and would change the digits of the others.
const UNSAFE = /^\s*[=+\-@＝＋－＠]|^[\t\r\n]|^(0\d+|\d{16,}|\d+e\d+)$/i;

function cell(content) {
  if (typeof content !== "string") return String(content ?? "");
  return `"${UNSAFE.test(content) ? "'" : ""}${content.replaceAll('"', '""')}"`;
}

/** `rows` are objects, whose keys become the columns. The byte order mark tells Excel that the file is UTF-8. */
function text(rows) {
  const columns = [...new Set(rows.flatMap(Object.keys))];
  const lines = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  return `\ufeff${lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("")}`;
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** `source` has the answer's `model`, its `time`, and whatever else each row should carry. */
export function downloadButton(name, rows, source) {
  const download = () => {
    const file = new Blob([text(rows().map((row) => ({ ...row, ...source })))], { type: "text/csv" });
    save(file, `nearcase-${name.replaceAll(" ", "-")}-${source.time.slice(0, 10)}.csv`);
  };
  return button(".quiet.download", "Download CSV", download, { "aria-label": `Download CSV of ${name}` });
}
