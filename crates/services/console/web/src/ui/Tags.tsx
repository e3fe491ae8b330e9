import { Fragment, type ReactNode } from "react";

/** Highlighted words, such as "late", after the text that they qualify. */
export function Tags({ tags }: { tags: string[] }): ReactNode {
  return tags.map((tag) => (
    <Fragment key={tag}>
      {" "}
      <span className="tag">{tag}</span>
    </Fragment>
  ));
}
