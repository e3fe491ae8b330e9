import type { ReactNode } from "react";

import { useReplicas } from "@/api/replicas";
import { href } from "@/route";
import { pluralize, SECOND } from "@/text";

/** The header's warning: the first health problem that may delay or lose an alarm. */
export function HealthWarning(): ReactNode {
  const [first, ...others] = useReplicas(5 * SECOND).data?.diagnoses ?? [];
  return (
    <div className="health-warning" aria-live="polite">
      {first && (
        <a href={href("system")}>
          <strong>! {first.component}</strong> {first.text}.{" "}
          {others.length > 0 && <strong>{pluralize(others.length, "more problem")}.</strong>}
        </a>
      )}
    </div>
  );
}
