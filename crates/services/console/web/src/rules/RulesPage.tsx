/** The rules page: the list of rule sets, and one set's editor and versions. */

import type { ReactNode } from "react";

import { navigate, href, useRoute } from "@/route";
import { formatTime } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { Form, Input } from "@/ui/forms";
import { SidebarLink, Heading } from "@/ui/layout";
import { Empty, Loaded } from "@/ui/states";

import { BudgetNotices } from "./BudgetNotices";
import { RuleEditor } from "./RuleEditor";
import { useRuleSet, useRuleSets } from "./ruleSets";
import { Versions } from "./Versions";

export function RulesPage(): ReactNode {
  const { params } = useRoute();
  const sets = useRuleSets();
  const chosen = params.set ?? sets.data?.[0]?.name;
  return (
    <div className="page">
      <Heading title="Rules">
        <div className="tools">
          <DialogButton label="New rule set">
            {(close) => (
              <Form
                action="Start writing"
                run={(formValues) =>
                  Promise.resolve(navigate("rules", { set: formValues.text("name").trim() }))
                }
                onDone={close}
              >
                <Input
                  label="Name"
                  name="name"
                  required
                  pattern=".*\S.*"
                  maxLength={128}
                  data-first
                />
              </Form>
            )}
          </DialogButton>
        </div>
      </Heading>
      <Loaded query={sets}>
        {(all) => {
          if (chosen === undefined) {
            return (
              <Empty title="No rules are deployed">
                Start a new rule set here, or run <code>portent rules apply</code>.
              </Empty>
            );
          }
          return (
            <div className="with-sidebar">
              <nav aria-label="Rule sets">
                {all.map(({ name, version }) => (
                  <SidebarLink
                    key={name}
                    title={name}
                    to={href("rules", { set: name })}
                    isChosen={name === chosen}
                  >
                    version {String(version?.number)}, {formatTime(version?.timeMs ?? 0)}
                  </SidebarLink>
                ))}
                {all.every((set) => set.name !== chosen) && (
                  <SidebarLink title={chosen} to={href("rules", { set: chosen })} isChosen>
                    not deployed
                  </SidebarLink>
                )}
              </nav>
              <RuleSetView key={chosen} name={chosen} />
            </div>
          );
        }}
      </Loaded>
    </div>
  );
}

function RuleSetView({ name }: { name: string }): ReactNode {
  const query = useRuleSet(name);
  return (
    <div className="stack">
      <BudgetNotices name={name} />
      <Loaded query={query}>
        {(set) => (
          <>
            <RuleEditor set={set} />
            {set.version > 0 && <Versions set={set} />}
          </>
        )}
      </Loaded>
    </div>
  );
}
