/** A rule set's versions, with comparison, rollback and removal. */

import { type ReactNode, useState } from "react";

import { api, LONG_TIMEOUT } from "@/api/clients";
import { usePaged } from "@/api/queries";
import { Diff } from "@/editor/Diff";
import { ReceiptNotice } from "@/editor/notices";
import type { Receipt, Version } from "@/gen/portent/console/v1/version_pb";
import { formatTime } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { Form, Select } from "@/ui/forms";
import { Panel } from "@/ui/layout";
import { Loaded, ShowOlderButton } from "@/ui/states";
import { Table } from "@/ui/Table";

import { Preview, ROLLOUT_WAIT } from "./Deploy";
import { fullText, type RuleSet, useRuleSet } from "./ruleSets";

export function Versions({ set }: { set: RuleSet }): ReactNode {
  const { name } = set;
  const [receipt, setReceipt] = useState<Receipt>();
  const list = usePaged(["versions", name], async (page, signal) => {
    const { versions, nextPageToken } = await api.listRuleSetVersions({ name, page }, { signal });
    return { items: versions, nextPageToken };
  });
  const withText = list.data?.filter((version) => version.sourceBytes > 0) ?? [];
  const buttons = ({ number, sourceBytes }: Version): ReactNode =>
    sourceBytes > 0 && (
      <div className="buttons">
        <DialogButton label="Compare…" title={`Version ${number}`} wide>
          {() => <Comparison name={name} version={number} all={withText} />}
        </DialogButton>
        {number !== set.version && !set.readOnly && (
          <DialogButton label="Roll back…" title={`Roll back to version ${number}`} wide>
            {(close) => <RollBack {...{ set, close }} version={number} onDone={setReceipt} />}
          </DialogButton>
        )}
      </div>
    );
  const remove = set.source !== "" && !set.readOnly && (
    <div className="tools">
      <DialogButton label="Remove the set…" title={`Remove ${name}`}>
        {(close) => (
          <Form
            action="Remove"
            run={() => api.removeRuleSet({ name, options: ROLLOUT_WAIT })}
            onDone={close}
          >
            <p>Its rules stop and lose their state. Its versions are kept.</p>
          </Form>
        )}
      </DialogButton>
    </div>
  );
  return (
    <Panel title="Versions" tools={remove}>
      <ReceiptNotice receipt={receipt} />
      <Loaded query={list}>
        {(versions) => (
          <Table
            label="Versions"
            rows={versions}
            keyOf={(version) => version.number}
            columns={[
              ["Version", ({ number }) => `${number}${number === set.version ? " (present)" : ""}`],
              ["Made", (version) => formatTime(version.timeMs)],
              ["By", ({ author, fromFile }) => author || (fromFile ? "a file" : ""), "wrap"],
              [
                "Note",
                ({ note, sourceBytes }) => note || (sourceBytes > 0 ? "" : "removed"),
                "wrap",
              ],
              ["Actions", buttons],
            ]}
          />
        )}
      </Loaded>
      <ShowOlderButton list={list} />
    </Panel>
  );
}

/** The diff between `version` and another version, which the user chooses from `all`. */
function Comparison(props: { name: string; version: bigint; all: Version[] }): ReactNode {
  const { name, version, all } = props;
  const neighbour = all.find((it) => it.number < version) ?? all[0];
  const [other, setOther] = useState(neighbour?.number ?? version);
  const older = useRuleSet(name, other < version ? other : version);
  const newer = useRuleSet(name, other < version ? version : other);
  return (
    <>
      <Select
        label="Compare with version"
        value={String(other)}
        options={all.map((it) => String(it.number))}
        onChange={({ target }) => setOther(BigInt(target.value))}
      />
      <Loaded query={older}>
        {(before) => (
          <Loaded query={newer}>
            {(after) => (
              <>
                <p className="muted">{`From version ${before.version} to ${after.version}:`}</p>
                <Diff before={fullText(before)} after={fullText(after)} />
              </>
            )}
          </Loaded>
        )}
      </Loaded>
    </>
  );
}

interface RollBackProps {
  set: RuleSet;
  version: bigint;
  onDone: (receipt: Receipt | undefined) => void;
  close: () => void;
}

function RollBack({ set, version, onDone, close }: RollBackProps): ReactNode {
  const rollBack = async (): Promise<void> => {
    const request = { name: set.name, version, options: ROLLOUT_WAIT };
    onDone((await api.rollBackRuleSet(request, LONG_TIMEOUT)).receipt);
  };
  return (
    <Loaded query={useRuleSet(set.name, version)}>
      {(old) => (
        <>
          <Preview present={set} next={old} />
          <Form action="Roll back" run={rollBack} onDone={close} />
        </>
      )}
    </Loaded>
  );
}
