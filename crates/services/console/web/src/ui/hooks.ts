import { useEffect, useState, useSyncExternalStore } from "react";

const DARK = matchMedia("(prefers-color-scheme: dark)");

function onSchemeChange(listener: () => void): () => void {
  DARK.addEventListener("change", listener);
  return () => DARK.removeEventListener("change", listener);
}

function onVisibilityChange(listener: () => void): () => void {
  document.addEventListener("visibilitychange", listener);
  return () => document.removeEventListener("visibilitychange", listener);
}

/** What is painted on a canvas does not follow the style sheet by itself. */
export function useIsDark(): boolean {
  return useSyncExternalStore(onSchemeChange, () => DARK.matches);
}

export function useIsVisible(): boolean {
  return useSyncExternalStore(onVisibilityChange, () => !document.hidden);
}

/** The present value of one of the theme's colours. */
export function colour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** The value, once it has stood still. */
export function useSettled<T>(value: T, ms = 300): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), ms);
    return () => clearTimeout(timer);
  }, [value, ms]);
  return settled;
}

/** It names the version of what is stored. */
const PREFIX = "portent.v1.";

export function stored<T>(key: string): T | undefined {
  try {
    return (JSON.parse(localStorage.getItem(PREFIX + key) ?? "null") as T | null) ?? undefined;
  } catch {
    return undefined;
  }
}

/** State that outlasts a reload. The key must not change. */
export function useStored<T>(key: string): [T | undefined, (value: T | undefined) => void] {
  const [value, setValue] = useState(() => stored<T>(key));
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
