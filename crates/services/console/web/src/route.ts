/** Routing. The URL's fragment is `#/page?name=value`, so that every view can be bookmarked. */

import { useSyncExternalStore } from "react";

const PAGES = ["fleet", "entity", "alarms", "forecasts", "rules", "tune", "system"] as const;

export type Page = (typeof PAGES)[number];
type Params = Record<string, string | undefined>;

export interface Route {
  page: Page;
  params: Params;
}

/** The URL fragment that opens a page with these parameters. */
export function href(page: Page, params: Params = {}): string {
  const given = Object.entries(params).filter((it): it is [string, string] => it[1] !== undefined);
  return given.length > 0 ? `#/${page}?${new URLSearchParams(given)}` : `#/${page}`;
}

export function navigate(page: Page, params: Params = {}): void {
  location.hash = href(page, params);
}

/** Changes some of the current page's parameters, without adding to the browser's history. */
export function replaceParams(changes: Params): void {
  const { page, params } = parse(location.hash);
  history.replaceState(null, "", href(page, { ...params, ...changes }));
  dispatchEvent(new Event("hashchange"));
}

export function useRoute(): Route {
  return parse(useSyncExternalStore(subscribe, () => location.hash));
}

function subscribe(onChange: () => void): () => void {
  addEventListener("hashchange", onChange);
  return () => removeEventListener("hashchange", onChange);
}

function parse(hash: string): Route {
  const [, name, query] = /^#\/(\w*)\??(.*)/.exec(hash) ?? [];
  const page = PAGES.find((it) => it === name) ?? "fleet";
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}
