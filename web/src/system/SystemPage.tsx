import type { ReactNode } from "react";

import { Heading } from "@/ui/layout";

import { Catalog } from "./Catalog";
import { DeadLetters, UnknownDevices } from "./Rejects";
import { Replicas } from "./Replicas";

export function SystemPage(): ReactNode {
  return (
    <div className="page">
      <Heading title="System" />
      <Replicas />
      <Catalog />
      <UnknownDevices />
      <DeadLetters />
    </div>
  );
}
