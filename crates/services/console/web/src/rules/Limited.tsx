import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api, PATIENTLY } from "@/api/clients";
import { counted, SECOND } from "@/text";
import { Action } from "@/ui/forms";

/** The rules of a set that have reached their budget. */
export function Limited({ name }: { name: string }): ReactNode {
  const { data } = useQuery({
    queryKey: ["limited"],
    queryFn: () => api.listLimitedRules({}),
    refetchInterval: 10 * SECOND,
  });
  const own = data?.rules.filter((rule) => rule.ruleSet === name);
  return own?.map(({ rule, suspensions: [suspension], evictedKeys, evictedAttempts }) =>
    suspension ? (
      <div key={rule} className="notice bad">
        <strong>{rule}</strong> is suspended: {suspension.reason}.{" "}
        <Action run={() => api.resumeRuleSet({ name }, PATIENTLY)}>Resume</Action>
      </div>
    ) : (
      <p key={rule} className="notice">
        <strong>{rule}</strong> has evicted {counted(evictedKeys, "key")} and{" "}
        {counted(evictedAttempts, "attempt")} to stay within its budget.
      </p>
    ),
  );
}
