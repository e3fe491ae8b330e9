/** The panels of unknown devices and of dead letters. */

import type { ReactNode } from "react";

import { api } from "@/api/clients";
import { usePaged } from "@/api/queries";
import type { DeadLetter } from "@/gen/portent/reading/v1/reading_pb";
import { formatTime } from "@/text";
import { EntityLink, Panel } from "@/ui/layout";
import { Empty, Loaded, ShowOlderButton } from "@/ui/states";
import { Table } from "@/ui/Table";

const SHOWN_PAYLOAD_BYTES = 300;

export function UnknownDevices(): ReactNode {
  const list = usePaged(["unknown-devices"], async (page, signal) => {
    const { devices, nextPageToken } = await api.listUnknownDevices({ page }, { signal });
    return { items: devices, nextPageToken };
  });
  return (
    <Panel title="Unknown devices">
      <Loaded query={list}>
        {(devices) => (
          <div className="limited-height">
            <Table
              label="Unknown devices"
              rows={[...new Map(devices.map((it) => [`${it.mac} ${it.entity}`, it])).values()]}
              empty={<Empty title="No sensor has been missing from the catalog" />}
              columns={[
                ["Entity", (device) => <EntityLink name={device.entity} />],
                ["Sensor", (device) => device.mac, "code"],
                ["First heard", (device) => formatTime(device.timeMs)],
              ]}
            />
          </div>
        )}
      </Loaded>
      <ShowOlderButton list={list} />
    </Panel>
  );
}

export function DeadLetters(): ReactNode {
  const list = usePaged(["dead-letters"], async (page, signal) => {
    const { letters, nextPageToken } = await api.listDeadLetters({ page }, { signal });
    return { items: letters, nextPageToken };
  });
  return (
    <Panel title="Dead letters">
      <Loaded query={list}>
        {(letters) => (
          <Table
            label="Dead letters"
            rows={letters}
            empty={<Empty title="No input has been rejected" />}
            columns={[
              ["Time", (letter) => formatTime(letter.timeMs)],
              ["From", (letter) => `${letter.source} ${letter.topic}`, "wrap"],
              ["Reason", (letter) => letter.reason, "wrap"],
              ["Payload", payloadStart, "code"],
            ]}
          />
        )}
      </Loaded>
      <ShowOlderButton list={list} />
    </Panel>
  );
}

function payloadStart({ payload }: DeadLetter): string {
  const start = new TextDecoder().decode(payload.subarray(0, SHOWN_PAYLOAD_BYTES));
  return payload.length > SHOWN_PAYLOAD_BYTES ? `${start}…` : start;
}
