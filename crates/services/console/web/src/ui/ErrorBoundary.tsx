import { Component, type ReactNode } from "react";

/** Shows an error thrown by one page in place of that page, so that the menu still works. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: string }> {
  override state: { error?: string } = {};

  static getDerivedStateFromError(error: unknown): { error: string } {
    return { error: String(error) };
  }

  override render(): ReactNode {
    if (this.state.error === undefined) return this.props.children;
    return (
      <p className="notice bad" role="alert">
        This page has failed: {this.state.error}{" "}
        <button onClick={() => location.reload()}>Reload</button>
      </p>
    );
  }
}
