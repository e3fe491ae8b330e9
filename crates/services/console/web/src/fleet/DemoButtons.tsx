/** The buttons that start an incident in the simulated fleet. */

import { type ReactNode, useState } from "react";

import { demo } from "@/api/clients";
import { useOverview } from "@/api/overview";
import { ActionButton } from "@/ui/forms";
import { EntityLink } from "@/ui/layout";

const INCIDENTS = [
  { incident: "fuel-theft", button: "Start a theft", message: "A theft is starting at" },
  { incident: "rough-road", button: "Start a rough road", message: "A rough road is ahead of" },
];

/** The incident buttons. They are shown only if the console belongs to `portent demo`. */
export function DemoButtons({ entity }: { entity?: string }): ReactNode {
  const [started, setStarted] = useState<{ message: string; entity: string }>();
  if (!useOverview((it) => it.isDemo)) return null;
  return (
    <div className="tools">
      <span role="status">
        {started && (
          <>
            {started.message} <EntityLink name={started.entity} />
          </>
        )}
      </span>
      {INCIDENTS.map(({ incident, button, message }) => (
        <ActionButton
          key={incident}
          run={() => demo.startIncident({ incident, entity })}
          onDone={(answer) => setStarted({ message, entity: answer.entity })}
        >
          {button}
        </ActionButton>
      ))}
    </div>
  );
}
