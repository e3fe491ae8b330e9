/** Classifies the errors of API calls, and formats them for display. */

import { Code, ConnectError } from "@connectrpc/connect";

/** Whether a retry of the failed call may succeed. */
export function isTransient(error: unknown): boolean {
  const { code } = ConnectError.from(error);
  return [Code.Unavailable, Code.DeadlineExceeded, Code.Unknown, Code.Internal].includes(code);
}

export function isNotFound(error: unknown): boolean {
  return ConnectError.from(error).code === Code.NotFound;
}

export function isSignedOut(error: unknown): boolean {
  return ConnectError.from(error).code === Code.Unauthenticated;
}

/** Whether the user has signed in, but lacks the role that the call needs. */
export function lacksRole(error: unknown): boolean {
  const { code, rawMessage } = ConnectError.from(error);
  return code === Code.PermissionDenied && /\brole\b/.test(rawMessage);
}

/** Formats an error for display, with a capital letter and a full stop. */
export function errorMessage(error: unknown): string {
  const { rawMessage, cause } = ConnectError.from(error);
  // `fetch` reports a network failure as a TypeError, whose text differs between browsers.
  if (cause instanceof TypeError) return "The console does not answer.";
  return `${rawMessage.charAt(0).toUpperCase()}${rawMessage.slice(1).replace(/\.$/, "")}.`;
}
