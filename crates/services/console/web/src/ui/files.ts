import Papa from "papaparse";

export function download(name: string, content: string, type: string): void {
  const link = document.createElement("a");
  link.download = name;
  link.href = URL.createObjectURL(new Blob([content], { type }));
  link.click();
  URL.revokeObjectURL(link.href);
}

// The library's own pattern misses a formula that has a line break, or blanks before it.
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

/** Text that a spreadsheet would run gets an apostrophe, and the mark has Excel read UTF-8. */
export function downloadCsv(name: string, fields: string[], data: (string | number)[][]): void {
  const csv = Papa.unparse({ fields, data }, { quotes: true, escapeFormulae: FORMULA });
  download(name, `${Papa.BYTE_ORDER_MARK}${csv}\r\n`, "text/csv");
}

/** For a spreadsheet or for Portent: in UTC, to the millisecond. */
export function csvTime(ms: bigint | undefined): string {
  return ms === undefined ? "" : (new Date(Number(ms)).toJSON() ?? String(ms));
}
