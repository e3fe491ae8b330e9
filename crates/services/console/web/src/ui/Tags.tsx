import { Fragment, type ReactNode } from "react";

/** Words that qualify what they follow, and must not be overlooked. */
export function Tags({ tags }: { tags: string[] }): ReactNode {
  return tags.map((tag) => (
    <Fragment key={tag}>
      {" "}
      <span className="tag">{tag}</span>
    </Fragment>
  ));
}
