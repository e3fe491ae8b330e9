import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useRef } from "react";

import { useNow } from "@/api/overview";
import type { Entity, Trouble } from "@/gen/portent/console/v1/monitor_pb";
import { href } from "@/route";
import { ago, entityName } from "@/text";
import { Level } from "@/ui/Level";

const ROW_HEIGHT = 48;

interface FleetListProps {
  entities: Entity[];
  troubles: Map<string, Trouble>;
}

/** Only the rows in view are drawn, and a few beyond, so that the Tab key finds the next. */
export function FleetList({ entities, troubles }: FleetListProps): ReactNode {
  const scroller = useRef<HTMLDivElement>(null);
  const now = useNow();
  // eslint-disable-next-line react-hooks/incompatible-library -- the React compiler is not used
  const rows = useVirtualizer({
    count: entities.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 6,
  });
  return (
    <div className="fleet-list" ref={scroller}>
      <ul aria-label="Entities" style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => {
          const { name, heardMs, attributes } = entities[index]!;
          const trouble = troubles.get(name);
          const others = trouble && trouble.alarms > 1 ? ` and ${trouble.alarms - 1} more` : "";
          return (
            <li
              key={name}
              style={{ top: start, height: ROW_HEIGHT }}
              aria-setsize={entities.length}
              aria-posinset={index + 1}
            >
              <a href={href("entity", { name })}>
                <Level level={trouble?.level} />
                <span className="name">
                  <strong>{entityName(name)}</strong>
                  <span className="quiet">
                    {trouble ? trouble.rule + others : describe(attributes)}
                  </span>
                </span>
                <span className="quiet">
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

function describe(attributes: Entity["attributes"]): string {
  return Object.entries(attributes)
    .map((attribute) => attribute.join(" "))
    .join(" · ");
}
