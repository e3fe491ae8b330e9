import { Code, ConnectError } from "@connectrpc/connect";

/** Whether the same call may well succeed in a moment. */
export function isPassing(error: unknown): boolean {
  const { code } = ConnectError.from(error);
  return [Code.Unavailable, Code.DeadlineExceeded, Code.Unknown, Code.Internal].includes(code);
}

export function isNotFound(error: unknown): boolean {
  return ConnectError.from(error).code === Code.NotFound;
}

export function isSignedOut(error: unknown): boolean {
  return ConnectError.from(error).code === Code.Unauthenticated;
}

/** Whether the caller is known, and their role is the obstacle. */
export function lacksRole(error: unknown): boolean {
  const { code, rawMessage } = ConnectError.from(error);
  return code === Code.PermissionDenied && /\brole\b/.test(rawMessage);
}

/** The error as a sentence. */
export function explain(error: unknown): string {
  const { rawMessage, cause } = ConnectError.from(error);
  // That is how `fetch` reports the network, in words that differ between browsers.
  if (cause instanceof TypeError) return "The console does not answer.";
  return `${rawMessage.charAt(0).toUpperCase()}${rawMessage.slice(1).replace(/\.$/, "")}.`;
}
