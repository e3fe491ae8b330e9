/** Layout components: headings, panels, lists of names and values, and links. */

import { type ReactNode, useId } from "react";

import { href } from "@/route";
import { entityName } from "@/text";

export function Heading({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="heading">
      <h1>{title}</h1>
      {children}
    </div>
  );
}

interface PanelProps {
  title: string;
  tools?: ReactNode;
  children: ReactNode;
}

export function Panel({ title, tools, children }: PanelProps): ReactNode {
  const id = useId();
  return (
    <section className="panel" aria-labelledby={id}>
      <div className="heading">
        <h2 id={id}>{title}</h2>
        {tools}
      </div>
      {children}
    </section>
  );
}

/** A list of names and values, which leaves out empty values. */
export function Facts({ facts }: { facts: [string, ReactNode][] }): ReactNode {
  const given = facts.filter(([, value]) => value !== undefined && value !== "");
  return (
    <dl className="facts">
      {given.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface SidebarLinkProps {
  to: string;
  isChosen: boolean;
  title: string;
  children: ReactNode;
}

export function SidebarLink({ to, isChosen, title, children }: SidebarLinkProps): ReactNode {
  return (
    <a className="sidebar-link" href={to} aria-current={isChosen}>
      <strong>{title}</strong>
      <span className="muted">{children}</span>
    </a>
  );
}

export function EntityLink({ name }: { name: string }): ReactNode {
  return <a href={href("entity", { name })}>{entityName(name)}</a>;
}
