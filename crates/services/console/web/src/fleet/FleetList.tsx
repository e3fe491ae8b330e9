/** The virtualized list of entities. */

import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useRef } from "react";

import { useNow } from "@/api/overview";
import type { Entity, Trouble } from "@/gen/portent/console/v1/monitor_pb";
import { href } from "@/route";
import { ago, entityName } from "@/text";
import { Level } from "@/ui/Level";

const ROW_HEIGHT_PX = 48;

interface FleetListProps {
  entities: Entity[];
  alarmSummaries: Map<string, Trouble>;
}

/**
 * The list of entities. It renders only the rows in view, plus a few so that the Tab key can reach
 * the next row.
 */
export function FleetList({ entities, alarmSummaries }: FleetListProps): ReactNode {
  const scroller = useRef<HTMLDivElement>(null);
  const now = useNow();
  // eslint-disable-next-line react-hooks/incompatible-library -- the React compiler is not used
  const rows = useVirtualizer({
    count: entities.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT_PX,
    overscan: 6,
  });
  return (
    <div className="fleet-list" ref={scroller}>
      <ul aria-label="Entities" style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => {
          const { name, heardMs, attributes } = entities[index]!;
          const summary = alarmSummaries.get(name);
          const others = summary && summary.alarms > 1 ? ` and ${summary.alarms - 1} more` : "";
          return (
            <li
              key={name}
              style={{ top: start, height: ROW_HEIGHT_PX }}
              aria-setsize={entities.length}
              aria-posinset={index + 1}
            >
              <a href={href("entity", { name })}>
                <Level level={summary?.level} />
                <span className="name">
                  <strong>{entityName(name)}</strong>
                  <span className="muted">
                    {summary ? summary.rule + others : attributesText(attributes)}
                  </span>
                </span>
                <span className="muted">
                  {heardMs === undefined ? "not heard" : ago(heardMs, now)}
                </span>
              </a>
            </li>
          );
        })}
      </ul>
    </div>
  );
}

function attributesText(attributes: Entity["attributes"]): string {
  return Object.entries(attributes)
    .map((attribute) => attribute.join(" "))
    .join(" · ");
}
