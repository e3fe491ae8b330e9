/** Lets the user download files, such as CSV exports, that the page generates. */

import Papa from "papaparse";

export function download(name: string, content: string, type: string): void {
  const link = document.createElement("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.click();
  URL.revokeObjectURL(link.href);
}

// Matches text that a spreadsheet would run as a formula. Papa Parse's default pattern misses text
// with line breaks or leading blanks.
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/**
 * Downloads a table as CSV. Formulas are escaped with an apostrophe, and a byte order mark makes
 * Excel read the file as UTF-8.
 */
export function downloadCsv(name: string, fields: string[], data: (string | number)[][]): void {
  const csv = Papa.unparse({ fields, data }, { quotes: true, escapeFormulae: FORMULA });
  download(name, `${Papa.BYTE_ORDER_MARK}${csv}\r\n`, "text/csv");
}

/** A time in ISO 8601 and UTC, to the millisecond, which spreadsheets and Portent both read. */
export function csvTime(ms: bigint | undefined): string {
  return ms === undefined ? "" : (new Date(Number(ms)).toJSON() ?? String(ms));
}
