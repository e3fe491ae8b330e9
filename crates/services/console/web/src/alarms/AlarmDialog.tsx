/** The dialog with one alarm's details, evidence and audit trail. */

import { type ReactNode, useEffect } from "react";

import { useRefetchOnAlarmChange } from "@/api/overview";
import { usePaged } from "@/api/queries";
import { type Alarm, Change } from "@/gen/portent/alarm/v1/alarm_pb";
import { AlarmView } from "@/gen/portent/console/v1/history_pb";
import { replaceParams, href, useRoute } from "@/route";
import { entityName, fieldsText, formatTime, number } from "@/text";
import { Dialog } from "@/ui/Dialog";
import { Facts } from "@/ui/layout";
import { Level } from "@/ui/Level";
import { Empty, Loaded, Loading } from "@/ui/states";
import { Table } from "@/ui/Table";

import { AlarmActions, MarkButtons } from "./actions";
import { alarmList } from "./alarm";
import { EvidenceView } from "./EvidenceView";
import { State } from "./State";

/** Opens the dialog if the URL has an `alarm` parameter. */
export function AlarmDialog(): ReactNode {
  const { alarm } = useRoute().params;
  if (!alarm) return null;
  return (
    <Dialog title="Alarm" wide onClose={() => replaceParams({ alarm: undefined })}>
      <AlarmDetails id={alarm} />
    </Dialog>
  );
}

function AlarmDetails({ id }: { id: string }): ReactNode {
  const trail = usePaged(["trail", id], alarmList({ id, view: AlarmView.TRAIL }));
  useRefetchOnAlarmChange(trail);
  // Fetch every page of the trail: the dialog lists all updates, and searches them for evidence.
  const { hasNextPage, isFetching, isError, fetchNextPage } = trail;
  useEffect(() => {
    if (hasNextPage && !isFetching && !isError) void fetchNextPage();
  }, [hasNextPage, isFetching, isError, fetchNextPage]);
  return (
    <Loaded query={trail}>
      {(updates) => {
        const [alarm] = updates;
        if (!alarm && trail.hasNextPage) return <Loading />;
        if (!alarm) return <Empty title="This alarm is no longer stored" />;
        const evidence = updates.find((it) => it.evidence)?.evidence;
        return (
          <>
            <AlarmSummary alarm={alarm} />
            <MarkButtons alarm={alarm} />
            <AlarmActions alarm={alarm} />
            <h3>Evidence</h3>
            {!evidence && hasNextPage ? <Loading /> : <EvidenceView evidence={evidence} />}
            <h3>Audit trail</h3>
            <AuditTrail updates={updates} />
          </>
        );
      }}
    </Loaded>
  );
}

function AlarmSummary({ alarm }: { alarm: Alarm }): ReactNode {
  const plot = href("entity", { name: alarm.entity, at: String(alarm.timeMs) });
  const rules = href("rules", { set: alarm.ruleSet });
  return (
    <Facts
      facts={[
        ["Level", <Level level={alarm.level} />],
        ["Highest level", alarm.peakLevel > alarm.level ? <Level level={alarm.peakLevel} /> : ""],
        ["Rule", alarm.rule],
        ["Entity", <a href={plot}>{entityName(alarm.entity)}</a>],
        ["Sensor", [alarm.sensor, alarm.quantity, alarm.key].filter(Boolean).join(" · ")],
        ["State", <State alarm={alarm} />],
        ["Raised", formatTime(alarm.timeMs)],
        ["Matches", number(alarm.matches)],
        ["Rule set", <a href={rules}>{`${alarm.ruleSet}, version ${alarm.ruleSetVersion}`}</a>],
        ["Values", <code>{fieldsText(alarm.fields)}</code>],
      ]}
    />
  );
}

function AuditTrail({ updates }: { updates: Alarm[] }): ReactNode {
  return (
    <Table
      label="Audit trail"
      rows={updates.flatMap((alarm) => alarm.update ?? [])}
      columns={[
        ["Time", (update) => formatTime(update.timeMs)],
        ["Change", (update) => Change[update.change].toLowerCase()],
        ["By", (update) => update.operator],
        ["Why", (update) => [update.reason, update.note].filter(Boolean).join(": "), "wrap"],
      ]}
    />
  );
}
