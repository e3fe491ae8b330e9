/**
 * A graph of how often a rule fired after each set of its pattern's steps had occurred. Each such
 * set is an `Edge`. See docs/internals/algorithms.md.
 */

import type { ReactNode } from "react";

import type { Edge } from "@/gen/portent/forecast/v1/scorecard_pb";
import { number, percent } from "@/text";
import { Empty } from "@/ui/states";

const [WIDTH, ROW_HEIGHT, BOX_WIDTH, BOX_HEIGHT] = [600, 40, 150, 28];
const [LEFT, MIDDLE, RIGHT] = [1, (WIDTH - BOX_WIDTH) / 2, WIDTH - BOX_WIDTH - 1];
const MAX_EDGES = 32;

/**
 * Draws the steps on the left, the sets of steps with their counts in the middle, and the rule on
 * the right.
 */
export function StepGraph({ rule, edges: all }: { rule: string; edges: Edge[] }): ReactNode {
  const edges = all.slice(0, MAX_EDGES);
  if (edges.length === 0) return <Empty title="No steps have been counted" />;
  const steps = [...new Set(edges.flatMap((edge) => edge.steps))];
  const height = ROW_HEIGHT * Math.max(steps.length, edges.length, 3);
  const y = (index: number, count: number): number => ((index + 0.5) * height) / count;
  const counts = (edge: Edge): string =>
    `${number(edge.fires)} of ${number(edge.frequency)} · ${percent(edge.probability)}`;
  const descriptions = edges.map((edge) => `${edge.steps.join(" and ")}: ${counts(edge)}`);
  return (
    <>
      <svg
        className="graph"
        viewBox={`0 0 ${WIDTH} ${height}`}
        role="img"
        aria-label={`Graph of ${rule}. ${descriptions.join("; ")}`}
      >
        {edges.map((edge, index) => {
          const middle = y(index, edges.length);
          return (
            <g key={index} className={edge.smallest ? "smallest" : undefined}>
              {edge.steps.map((step, position) => (
                <path
                  key={position}
                  d={curve(LEFT, y(steps.indexOf(step), steps.length), MIDDLE, middle)}
                />
              ))}
              <path d={curve(MIDDLE, middle, RIGHT, height / 2)} />
              <Box x={MIDDLE} y={middle} text={counts(edge)} title={descriptions[index]} />
            </g>
          );
        })}
        {steps.map((step, index) => (
          <Box key={step} x={LEFT} y={y(index, steps.length)} text={step} />
        ))}
        <Box x={RIGHT} y={height / 2} text={rule} />
      </svg>
      <p className="muted">
        How often the rule fired, of the times that these steps occurred, and its chance from
        exactly there. Bold sets are the smallest that reach the threshold.
        {all.length > edges.length && ` ${all.length - edges.length} larger sets are left out.`}
      </p>
    </>
  );
}

/** The SVG path from the right side of one box to the left side of another. */
function curve(fromX: number, fromY: number, toX: number, toY: number): string {
  const bend = (fromX + BOX_WIDTH + toX) / 2;
  return `M${fromX + BOX_WIDTH},${fromY} C${bend},${fromY} ${bend},${toY} ${toX},${toY}`;
}

/** A node of the graph. `x` is its left edge, and `y` its vertical centre. */
function Box(props: { x: number; y: number; text: string; title?: string }): ReactNode {
  const { x, y, text, title = text } = props;
  return (
    <g>
      <title>{title}</title>
      <rect x={x} y={y - BOX_HEIGHT / 2} width={BOX_WIDTH} height={BOX_HEIGHT} rx={6} />
      <text x={x + BOX_WIDTH / 2} y={y}>
        {text.length > 23 ? `${text.slice(0, 22)}…` : text}
      </text>
    </g>
  );
}
