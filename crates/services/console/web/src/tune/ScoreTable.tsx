/** The table that compares backtests' scores. */

import type { ReactNode } from "react";

import { duration, number } from "@/text";
import { type Column, Table } from "@/ui/Table";

interface Score {
  precision: number;
  recall: number;
  f1: number;
  hits: number;
  false_alarms: number;
  misses: number;
}

/** Part of what `portent backtest --format json` prints. */
export interface Scores {
  sample: Score;
  episode: Score;
  delay: { median_ms: number } | null;
  warnings: string[];
}

/** A row of the table: its title, and how to format one backtest's cell. */
type Row = [string, (scores: Scores) => string];

const ROWS: Row[] = [
  ["Labels found", ({ episode }) => number(episode.hits)],
  ["Labels missed", ({ episode }) => number(episode.misses)],
  ["False alarms", ({ episode }) => number(episode.false_alarms)],
  ["Median delay", ({ delay }) => (delay ? duration(delay.median_ms) : "–")],
  ["F1 of episodes", ({ episode }) => episode.f1.toFixed(3)],
  ["F1 of samples", ({ sample }) => sample.f1.toFixed(3)],
];

export function ScoreTable(props: { label: string; columns: [string, Scores][] }): ReactNode {
  const columns = props.columns.map(([title, scores]): Column<Row> => [
    title,
    ([, cell]) => cell(scores),
    "number",
  ]);
  return (
    <Table
      label={props.label}
      rows={ROWS}
      columns={[[props.label, ([name]) => name], ...columns]}
    />
  );
}
