/** The system page: components, late events, the catalog and rejected input. */

import type { ReactNode } from "react";

import { Heading } from "@/ui/layout";

import { Catalog } from "./Catalog";
import { LateEvents } from "./LateEvents";
import { DeadLetters, UnknownDevices } from "./RejectedInput";
import { Replicas } from "./Replicas";

export function SystemPage(): ReactNode {
  return (
    <div className="page">
      <Heading title="System" />
      <Replicas />
      <LateEvents />
      <Catalog />
      <UnknownDevices />
      <DeadLetters />
    </div>
  );
}
