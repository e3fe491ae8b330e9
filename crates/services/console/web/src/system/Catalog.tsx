import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";

import { api, PATIENTLY } from "@/api/clients";
import { isNotFound } from "@/api/errors";
import { useOverview } from "@/api/overview";
import { queries } from "@/api/queries";
import { Diff } from "@/editor/Diff";
import { Editor } from "@/editor/Editor";
import { Applied, Stale } from "@/editor/notices";
import { useDraft } from "@/editor/useDraft";
import type { Receipt } from "@/gen/portent/console/v1/version_pb";
import { WAIT } from "@/rules/Deploy";
import { SECOND } from "@/text";
import { Opener } from "@/ui/Dialog";
import { type Entries, Form, Input } from "@/ui/forms";
import { Panel } from "@/ui/layout";
import { Loaded } from "@/ui/states";

interface Present {
  source: string;
  version: bigint;
}

/** The text may be megabytes long, so it is read only when the version has changed. */
async function readCatalog(): Promise<Present> {
  try {
    const [latest] = (await api.listCatalogVersions({ page: { size: 1 } })).versions;
    const known = queries.getQueryData<Present>(["catalog"]);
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
      <Loaded query={query}>{(present) => <CatalogEditor {...present} />}</Loaded>
    </Panel>
  );
}

function CatalogEditor({ source, version }: Present): ReactNode {
  const draft = useDraft("catalog", source, version);
  const [receipt, setReceipt] = useState<Receipt>();
  const isReadOnly = useOverview((it) => it.catalogReadOnly);
  const apply = async (entries: Entries): Promise<void> => {
    const options = { ...WAIT, note: entries.text("note") };
    const request = { source: draft.text, baseVersion: version, options };
    setReceipt((await api.applyCatalog(request, PATIENTLY)).receipt);
    await queries.invalidateQueries({ queryKey: ["catalog"] });
    draft.discard();
  };
  return (
    <>
      <div className="heading">
        <p className="quiet">
          {version > 0 ? `Version ${version}.` : "There is no catalog, so readings pass unchanged."}
          {isReadOnly && " It is read-only, as it follows a file."}
        </p>
        <div className="tools">
          <button disabled={!draft.isEdited} onClick={draft.discard}>
            Discard draft
          </button>
          <Opener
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
          </Opener>
        </div>
      </div>
      <Applied receipt={receipt} />
      <Stale draft={draft} />
      <div className="catalog">
        <Editor label="Catalog" text={draft.text} onChange={draft.edit} />
      </div>
    </>
  );
}
