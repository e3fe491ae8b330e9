import { type ReactNode, useState } from "react";

import { demo } from "@/api/clients";
import { useOverview } from "@/api/overview";
import { Action } from "@/ui/forms";
import { EntityLink } from "@/ui/layout";

const INCIDENTS = [
  { incident: "fuel-theft", button: "Start a theft", news: "A theft is starting at" },
  { incident: "rough-road", button: "Start a rough road", news: "A rough road is ahead of" },
];

/** Only `portent demo` has a fleet to disturb. */
export function DemoButtons({ entity }: { entity?: string }): ReactNode {
  const [started, setStarted] = useState<{ news: string; entity: string }>();
  if (!useOverview((it) => it.isDemo)) return null;
  return (
    <div className="tools">
      <span role="status">
        {started && (
          <>
            {started.news} <EntityLink name={started.entity} />
          </>
        )}
      </span>
      {INCIDENTS.map(({ incident, button, news }) => (
        <Action
          key={incident}
          run={() => demo.startIncident({ incident, entity })}
          onDone={(answer) => setStarted({ news, entity: answer.entity })}
        >
          {button}
        </Action>
      ))}
    </div>
  );
}
