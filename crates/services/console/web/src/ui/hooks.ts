/** Hooks on the browser's state: colour scheme, visibility, timers and local storage. */

import { useEffect, useState, useSyncExternalStore } from "react";

const DARK_SCHEME = matchMedia("(prefers-color-scheme: dark)");

function onSchemeChange(listener: () => void): () => void {
  DARK_SCHEME.addEventListener("change", listener);
  return () => DARK_SCHEME.removeEventListener("change", listener);
}

function onVisibilityChange(listener: () => void): () => void {
  document.addEventListener("visibilitychange", listener);
  return () => document.removeEventListener("visibilitychange", listener);
}

/** Whether the dark theme is on. A canvas needs this to know when to repaint. */
export function useIsDark(): boolean {
  return useSyncExternalStore(onSchemeChange, () => DARK_SCHEME.matches);
}

export function useIsVisible(): boolean {
  return useSyncExternalStore(onVisibilityChange, () => !document.hidden);
}

/** The current value of one of the colours in theme.css. */
export function colour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Debounces a value: returns it once it has not changed for `ms` milliseconds. */
export function useDebounced<T>(value: T, ms = 300): T {
  const [debounced, setDebounced] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setDebounced(value), ms);
    return () => clearTimeout(timer);
  }, [value, ms]);
  return debounced;
}

/** The prefix of the keys in local storage, with the version of the stored format. */
const PREFIX = "portent.v1.";

/** Reads a JSON value from local storage. `undefined` if it is missing or unreadable. */
export function readStored<T>(key: string): T | undefined {
  try {
    return (JSON.parse(localStorage.getItem(PREFIX + key) ?? "null") as T | null) ?? undefined;
  } catch {
    return undefined;
  }
}

/** State that is kept in local storage. `key` must not change between renders. */
export function useStored<T>(key: string): [T | undefined, (value: T | undefined) => void] {
  const [value, setValue] = useState(() => readStored<T>(key));
  const store = (next: T | undefined): void => {
    setValue(next);
    try {
      if (next === undefined) localStorage.removeItem(PREFIX + key);
      else localStorage.setItem(PREFIX + key, JSON.stringify(next));
    } catch {
      // Storage is full or forbidden, so the value lasts only as long as the page.
    }
  };
  return [value, store];
}
