// Numbers, dates and facts as a person reads them.

/** Rounding never turns a small chance into none, or a large one into certainty. */
export function percent(share) {
  const rounded = Math.round(share * 100);
  return share > 0 && rounded === 0 ? "<1%" : share < 1 && rounded === 100 ? ">99%" : `${rounded}%`;
}

export function amount(value) {
  const tenths = { minimumFractionDigits: 1, maximumFractionDigits: 1 };
  return value.toLocaleString("en", Math.abs(value) >= 1 ? tenths : { maximumSignificantDigits: 2 });
}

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

export function age(years) {
  return years < 2 ? counted(Math.floor(years * 12), "month") : counted(Math.floor(years), "year");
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

export const moment = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

const UNITS = new Map([
  ["mm[Hg]", "mmHg"],
  ["10*3/uL", "10³/µL"],
  ["10*9/L", "10⁹/L"],
  ["kg/m2", "kg/m²"],
]);

export const unit = (name) => UNITS.get(name) ?? name;

/** An observation or an outcome. */
export function value(fact) {
  if (typeof fact === "boolean") return fact ? "Yes" : "No";
  return typeof fact === "object" ? `${fact.value} ${unit(fact.unit ?? "")}`.trim() : String(fact);
}
