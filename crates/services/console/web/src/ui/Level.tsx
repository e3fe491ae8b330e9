import type { ReactNode } from "react";

/** An alarm level, as a digit on the level's colour. Without a level, a check mark. */
export function Level({ level }: { level: number | undefined }): ReactNode {
  const label = level === undefined ? "No alarm" : `Level ${level}`;
  return (
    <span className={`level level-${level ?? "none"}`} role="img" aria-label={label} title={label}>
      {level ?? "✓"}
    </span>
  );
}
