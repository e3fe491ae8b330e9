import { Component, type ReactNode } from "react";

/** Keeps a fault in one page from blanking the others. */
export class Boundary extends Component<{ children: ReactNode }, { fault?: string }> {
  override state: { fault?: string } = {};

  static getDerivedStateFromError(error: unknown): { fault: string } {
    return { fault: String(error) };
  }

  override render(): ReactNode {
    if (this.state.fault === undefined) return this.props.children;
    return (
      <p className="notice bad" role="alert">
        This page has failed: {this.state.fault}{" "}
        <button onClick={() => location.reload()}>Reload</button>
      </p>
    );
  }
}
