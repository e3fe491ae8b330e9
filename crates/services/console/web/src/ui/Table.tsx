/** A table of any rows, described by its columns. */

import type { Key, ReactNode } from "react";

export type Column<T> = [
  title: string,
  cell: (row: T) => ReactNode,
  style?: "number" | "code" | "wrap",
];

interface TableProps<T> {
  label: string;
  rows: T[];
  columns: Column<T>[];
  /** A row's React key. Give it if rows come and go, so that the focus stays with its row. */
  keyOf?: (row: T) => Key;
  empty?: ReactNode;
}

export function Table<T>({ label, rows, columns, keyOf, empty }: TableProps<T>): ReactNode {
  if (rows.length === 0) return empty;
  return (
    <div className="scroller" role="group" aria-label={label} tabIndex={0}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(([title, , style]) => (
              <th key={title} scope="col" className={style === "number" ? style : undefined}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={keyOf?.(row) ?? index}>
              {columns.map(([title, cell, style]) => (
                <td key={title} className={style}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
