/** The loading, error and empty states of a view. */

import type { ReactNode } from "react";

import { errorMessage } from "@/api/errors";
import type { Paged } from "@/api/queries";

export function Loading(): ReactNode {
  return (
    <p className="state loading" role="status">
      Loading…
    </p>
  );
}

/** The placeholder for a view that has nothing to show. */
export function Empty({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="state">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function ErrorNotice({ error }: { error: unknown }): ReactNode {
  if (!error) return null;
  return (
    <p className="notice bad" role="alert">
      {errorMessage(error)}
    </p>
  );
}

export function Warnings({ warnings }: { warnings: string[] | undefined }): ReactNode {
  return warnings?.map((warning, index) => (
    <p key={index} className="notice">
      <strong>Warning:</strong> {warning}
    </p>
  ));
}

interface LoadedProps<T> {
  query: { data: T | undefined; error: unknown; errorUpdateCount?: number };
  children: (data: T) => ReactNode;
}

/**
 * Renders a query's data, or its loading or error state. If a refresh fails, the old data stays
 * under a notice.
 */
export function Loaded<T>({ query, children }: LoadedProps<T>): ReactNode {
  const { data, error, errorUpdateCount } = query;
  if (data !== undefined) {
    return (
      <>
        {Boolean(error) && <p className="notice bad">Not up to date. {errorMessage(error)}</p>}
        {children(data)}
      </>
    );
  }
  // A query clears its error while it retries, so check the count of errors too.
  if (!error && !errorUpdateCount) return <Loading />;
  return (
    <div className="state bad" role="alert">
      <strong>This could not be loaded</strong>
      <p>{error ? errorMessage(error) : "Trying again…"}</p>
    </div>
  );
}

export function ShowOlderButton({ list }: { list: Paged<unknown> }): ReactNode {
  if (!list.hasNextPage) return null;
  return (
    <button className="more" onClick={() => void list.fetchNextPage()}>
      {list.isFetchingNextPage ? "Loading…" : "Show older"}
    </button>
  );
}
