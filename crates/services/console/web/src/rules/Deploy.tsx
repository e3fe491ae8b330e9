/** The dialog that previews a draft's effects, and deploys it. */

import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";

import { api, LONG_TIMEOUT } from "@/api/clients";
import { queryClient } from "@/api/queries";
import { Diff } from "@/editor/Diff";
import { Effect } from "@/gen/portent/console/v1/rules_pb";
import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { pluralize } from "@/text";
import { type FormValues, Form, Input } from "@/ui/forms";
import { Loaded } from "@/ui/states";
import { Table } from "@/ui/Table";

import { fullText, type Rules, type RuleSet } from "./ruleSets";

const SHADOW_SUFFIX = ":shadow";

/** How long to wait for every partition to apply a change. The change is stored either way. */
export const ROLLOUT_WAIT = { waitMs: 15_000 };

const EFFECT_TEXTS: Record<Effect, string> = {
  [Effect.UNSPECIFIED]: "",
  [Effect.KEPT]: "keeps its state",
  [Effect.RESET]: "starts afresh",
  [Effect.ADDED]: "is new",
  [Effect.REMOVED]: "is removed",
  [Effect.MODEL_RESET]: "keeps its state, and loses its forecast model",
};

interface DeployProps {
  draft: Rules;
  set: RuleSet;
  onDeployed: (receipt: Receipt | undefined, isShadow: boolean) => void;
  onClose: () => void;
}

export function Deploy({ draft, set, onDeployed, onClose }: DeployProps): ReactNode {
  // Keep the version that the diff was shown against, even if another is deployed meanwhile.
  const [present] = useState(set);
  const deploy = async (formValues: FormValues): Promise<void> => {
    const isShadow = formValues.isChecked("shadow");
    const target = isShadow
      ? { name: present.name + SHADOW_SUFFIX }
      : { name: present.name, baseVersion: present.version };
    const options = { ...ROLLOUT_WAIT, note: formValues.text("note") };
    const { receipt } = await api.applyRuleSet({ ...target, draft, options }, LONG_TIMEOUT);
    // Refetch first, as the editor shows the deployed text once the draft is discarded.
    await queryClient.invalidateQueries({ queryKey: ["rule-set"] });
    onDeployed(receipt, isShadow);
  };
  return (
    <>
      <Preview present={present} next={draft} />
      <Form action="Deploy" run={deploy} onDone={onClose}>
        <Input label="Note" name="note" size={40} data-first />
        {!present.name.endsWith(SHADOW_SUFFIX) && (
          <Input
            label="In shadow: run it beside the set, and raise no alarms"
            name="shadow"
            type="checkbox"
          />
        )}
      </Form>
    </>
  );
}

/** Shows how deploying `next` would change the set's text, and its rules' state. */
export function Preview({ present, next }: { present: RuleSet; next: Rules }): ReactNode {
  const { source, variables } = next;
  const effects = useQuery({
    queryKey: ["effects", present.name, source, variables],
    queryFn: () => api.validateRuleSet({ name: present.name, draft: { source, variables } }),
    gcTime: 0,
  });
  return (
    <>
      <Diff before={fullText(present)} after={fullText(next)} />
      <Loaded query={effects}>
        {({ effects: all }) => {
          const changed = all.filter(({ effect }) => effect !== Effect.KEPT);
          const kept = all.filter(({ effect }) => effect === Effect.KEPT).map((it) => it.rule);
          return (
            <>
              <Table
                label="Effects"
                rows={changed}
                columns={[
                  ["Rule", (it) => it.rule],
                  ["Effect", (it) => EFFECT_TEXTS[it.effect]],
                  ["Because", (it) => it.reason, "wrap"],
                ]}
              />
              {kept.length > 0 && (
                <p>
                  <strong>State is kept for {pluralize(kept.length, "rule")}:</strong>{" "}
                  {kept.join(", ")}
                </p>
              )}
            </>
          );
        }}
      </Loaded>
    </>
  );
}
