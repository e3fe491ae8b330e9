/** Downloads of files that the page makes. */

import Papa from "papaparse";

export function download(name: string, content: string, type: string): void {
  const link = document.createElement("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.click();
  URL.revokeObjectURL(link.href);
}

// Text that a spreadsheet would run. Papa Parse's own pattern misses line breaks and leading
// blanks.
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** Escapes formulas with an apostrophe, and adds a byte order mark so that Excel reads UTF-8. */
export function downloadCsv(name: string, fields: string[], data: (string | number)[][]): void {
  const csv = Papa.unparse({ fields, data }, { quotes: true, escapeFormulae: FORMULA });
  download(name, `${Papa.BYTE_ORDER_MARK}${csv}\r\n`, "text/csv");
}

/** A time in ISO 8601 and UTC, to the millisecond, which spreadsheets and Portent both read. */
export function csvTime(ms: bigint | undefined): string {
  return ms === undefined ? "" : (new Date(Number(ms)).toJSON() ?? String(ms));
}
