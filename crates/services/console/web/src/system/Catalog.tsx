/** The catalog's editor. */

import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";

import { api, LONG_TIMEOUT } from "@/api/clients";
import { isNotFound } from "@/api/errors";
import { useOverview } from "@/api/overview";
import { queryClient } from "@/api/queries";
import { Diff } from "@/editor/Diff";
import { Editor } from "@/editor/Editor";
import { ReceiptNotice, StaleDraftNotice } from "@/editor/notices";
import { useDraft } from "@/editor/useDraft";
import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { ROLLOUT_WAIT } from "@/rules/Deploy";
import { SECOND } from "@/text";
import { DialogButton } from "@/ui/Dialog";
import { type FormValues, Form, Input } from "@/ui/forms";
import { Panel } from "@/ui/layout";
import { Loaded } from "@/ui/states";

interface DeployedCatalog {
  source: string;
  version: bigint;
}

/** Fetches the catalog's text only if its version has changed, as it may be megabytes long. */
async function readCatalog(): Promise<DeployedCatalog> {
  try {
    const [latest] = (await api.listCatalogVersions({ page: { size: 1 } })).versions;
    const known = queryClient.getQueryData<DeployedCatalog>(["catalog"]);
    if (known && known.version === latest?.number) return known;
    const { source, version } = await api.getCatalog({});
    return { source, version: version?.number ?? 0n };
  } catch (error) {
    if (isNotFound(error)) return { source: "", version: 0n };
    throw error;
  }
}

export function Catalog(): ReactNode {
  const query = useQuery({
    queryKey: ["catalog"],
    queryFn: readCatalog,
    refetchInterval: 10 * SECOND,
  });
  return (
    <Panel title="Catalog">
      <Loaded query={query}>{(deployed) => <CatalogEditor {...deployed} />}</Loaded>
    </Panel>
  );
}

function CatalogEditor({ source, version }: DeployedCatalog): ReactNode {
  const draft = useDraft("catalog", source, version);
  const [receipt, setReceipt] = useState<Receipt>();
  const isReadOnly = useOverview((it) => it.catalogReadOnly);
  const apply = async (formValues: FormValues): Promise<void> => {
    const options = { ...ROLLOUT_WAIT, note: formValues.text("note") };
    const request = { source: draft.text, baseVersion: version, options };
    setReceipt((await api.applyCatalog(request, LONG_TIMEOUT)).receipt);
    await queryClient.invalidateQueries({ queryKey: ["catalog"] });
    draft.discard();
  };
  return (
    <>
      <div className="heading">
        <p className="muted">
          {version > 0 ? `Version ${version}.` : "There is no catalog, so readings pass unchanged."}
          {isReadOnly && " It is read-only, as it follows a file."}
        </p>
        <div className="tools">
          <button disabled={!draft.isEdited} onClick={draft.discard}>
            Discard draft
          </button>
          <DialogButton
            label="Apply…"
            title="Apply the catalog"
            className="primary"
            wide
            disabled={!draft.isEdited || isReadOnly}
          >
            {(close) => (
              <>
                <Diff before={source} after={draft.text} />
                <Form action="Apply" run={apply} onDone={close}>
                  <Input label="Note" name="note" size={40} data-first />
                </Form>
              </>
            )}
          </DialogButton>
        </div>
      </div>
      <ReceiptNotice receipt={receipt} />
      <StaleDraftNotice draft={draft} />
      <div className="catalog">
        <Editor label="Catalog" text={draft.text} onChange={draft.edit} />
      </div>
    </>
  );
}
