import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api, LONG_TIMEOUT } from "@/api/clients";
import { pluralize, SECOND } from "@/text";
import { ActionButton } from "@/ui/forms";

/** A notice for each rule of a set that has reached its budget. */
export function BudgetNotices({ name }: { name: string }): ReactNode {
  const { data } = useQuery({
    queryKey: ["limited"],
    queryFn: () => api.listLimitedRules({}),
    refetchInterval: 10 * SECOND,
  });
  const limitedRules = data?.rules.filter((rule) => rule.ruleSet === name);
  return limitedRules?.map(({ rule, suspensions: [suspension], evictedKeys, evictedAttempts }) =>
    suspension ? (
      <div key={rule} className="notice bad">
        <strong>{rule}</strong> is suspended: {suspension.reason}.{" "}
        <ActionButton run={() => api.resumeRuleSet({ name }, LONG_TIMEOUT)}>Resume</ActionButton>
      </div>
    ) : (
      <p key={rule} className="notice">
        <strong>{rule}</strong> has evicted {pluralize(evictedKeys, "key")} and{" "}
        {pluralize(evictedAttempts, "attempt")} to stay within its budget.
      </p>
    ),
  );
}
