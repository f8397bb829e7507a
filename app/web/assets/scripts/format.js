// Numbers, dates and facts as a person reads them.

const DAYS_IN_MONTH = 365.25 / 12;

/** Rounding never turns a small chance into none, or a large one into certainty. */
export function percent(share) {
  const rounded = Math.round(share * 100);
  return share > 0 && rounded === 0 ? "<1%" : share < 1 && rounded === 100 ? ">99%" : `${rounded}%`;
}

/** A mean, with no more digits than a reader can use. */
export function amount(value) {
  const size = Math.abs(value);
  if (size >= 1e6) return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  if (size < 1) return value.toLocaleString("en", { maximumSignificantDigits: 2 });
  const decimals = size < 1000 ? 1 : 0;
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** A median or a quartile of results. A pH needs its three digits. */
export const level = (value) => String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));

/** Such as "21–30%". The dash gives way to "to" beside a minus sign, < or >. */
export function range(bounds, show) {
  const [low, high] = bounds.map(show);
  return `${low.replace("%", "")}${low.startsWith("-") || /^[<>]/.test(high) ? " to " : "–"}${high}`;
}

export const outOf = (count, total) => `${count.toLocaleString("en")}\u00a0of\u00a0${total.toLocaleString("en")}`;

/** The parts that are there, with a dot between them. */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** `icd10cm:I50.23` as `I50.23`. */
export const bare = (code) => code.slice(code.indexOf(":") + 1);

const SYSTEMS = new Map([
  ["icd10cm", "ICD-10-CM"],
  ["icd9cm", "ICD-9-CM"],
  ["icd10", "ICD-10"],
]);

export function system(code) {
  const name = code.slice(0, Math.max(0, code.indexOf(":")));
  return SYSTEMS.get(name) ?? name.toUpperCase();
}

/** The code to show beside a label. One that is made of words is its own label already. */
export const shortCode = (code) => (code.includes(":") && /^[A-Z]*\d[\w.-]*$/.test(bare(code)) ? bare(code) : "");

export function duration(days) {
  if (days < 60) return counted(Math.floor(days), "day");
  if (days >= 365 && days % 365 === 0) return counted(days / 365, "year");
  return days < 730 ? counted(Math.round(days / DAYS_IN_MONTH), "month") : `${(days / 365.25).toFixed(1)} years`;
}

/** An age in whole years says nothing of months, so only a fractional one is given in them. */
export function age(years) {
  if (years === 0) return "under 1 year";
  if (years >= 2 || years === 1) return counted(Math.floor(years), "year");
  return years < 1 / 12 ? counted(Math.floor(years * 365.25), "day") : counted(Math.floor(years * 12), "month");
}

export function person(encounter) {
  const sex = encounter.sex === "unknown" ? "sex unknown" : encounter.sex;
  return capital([sex, encounter.age !== undefined && age(encounter.age)].filter(Boolean).join(", "));
}

/** The day as it was recorded, with no shift to the reader's time zone. */
export function day(start) {
  const options = { day: "numeric", month: "short", year: "numeric", timeZone: "UTC" };
  return new Date(start.slice(0, 10)).toLocaleDateString("en-GB", options);
}

/** A time in the reader's zone, which it names. */
export function moment(time) {
  const date = { day: "numeric", month: "short", year: "numeric" };
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" };
  return new Date(time).toLocaleString("en-GB", { ...date, ...clock });
}

const UNITS = new Map([
  ["mm[Hg]", "mmHg"],
  ["10*3/uL", "10³/µL"],
  ["10*9/L", "10⁹/L"],
  ["kg/m2", "kg/m²"],
  ["Cel", "°C"],
  ["[degF]", "°F"],
  ["degF", "°F"],
]);

export const unit = (name) => UNITS.get(name) ?? name.replace(/(?<=^|\/)u(?=mol|g\b|L\b)/g, "µ");

/** An observation or an outcome. */
export function value(fact) {
  if (typeof fact === "boolean") return fact ? "Yes" : "No";
  if (typeof fact !== "object") return String(fact);
  if ("event" in fact) return `${fact.event ? "After" : "Not within"} ${counted(Math.floor(fact.days), "day")}`;
  return `${fact.value} ${unit(fact.unit ?? "")}`.trim();
}
