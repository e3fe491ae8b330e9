import type { ReactNode } from "react";

import { useReplicas } from "@/api/replicas";
import { href } from "@/route";
import { counted, SECOND } from "@/text";

/** For the header: the first thing that may hold up an alarm, or lose one. */
export function Problems(): ReactNode {
  const [first, ...others] = useReplicas(5 * SECOND).data?.diagnoses ?? [];
  return (
    <div className="problems" aria-live="polite">
      {first && (
        <a href={href("system")}>
          <strong>! {first.component}</strong> {first.text}.{" "}
          {others.length > 0 && <strong>{counted(others.length, "more problem")}.</strong>}
        </a>
      )}
    </div>
  );
}
