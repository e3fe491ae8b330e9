import type { ReactNode } from "react";

import { go, href, useRoute } from "@/route";
import { moment } from "@/text";
import { Opener } from "@/ui/Dialog";
import { Form, Input } from "@/ui/forms";
import { Choice, Heading } from "@/ui/layout";
import { Empty, Loaded } from "@/ui/states";

import { Limited } from "./Limited";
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
          <Opener label="New rule set">
            {(close) => (
              <Form
                action="Start writing"
                run={(entries) =>
                  Promise.resolve(go("rules", { set: entries.text("name").trim() }))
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
          </Opener>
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
            <div className="beside">
              <nav aria-label="Rule sets">
                {all.map(({ name, version }) => (
                  <Choice
                    key={name}
                    title={name}
                    to={href("rules", { set: name })}
                    isChosen={name === chosen}
                  >
                    version {String(version?.number)}, {moment(version?.timeMs ?? 0)}
                  </Choice>
                ))}
                {all.every((set) => set.name !== chosen) && (
                  <Choice title={chosen} to={href("rules", { set: chosen })} isChosen>
                    not deployed
                  </Choice>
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
      <Limited name={name} />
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
