/** The user's session, from a token or OpenID Connect. It lasts only while the tab is open. */

import { type User, UserManager } from "oidc-client-ts";

import { SECOND } from "@/text";

export const baseUrl = new URL(".", location.href).href;

const TOKEN_STORAGE_KEY = "portent.v1.token";
/** An OpenID Connect token is renewed this many milliseconds before it expires. */
const RENEW_BEFORE = 30 * SECOND;

/** The OpenID Connect settings that the console serves at `/sign-in`. */
interface Provider {
  issuer: string;
  client_id: string;
  scope: string;
  roles_claim: string;
  authorization_endpoint: string;
  token_endpoint: string;
}

let userManager: UserManager | undefined;
let rolesClaim = "";
let renewal: Promise<unknown> | undefined;

/** The error of a failed sign-in, if the OpenID Connect provider has just redirected back here. */
export let signInFailure: unknown;

/** Loads the OpenID Connect provider's settings. Returns `false` if the console has none. */
export async function loadProvider(): Promise<boolean> {
  if (userManager) return true;
  const answer = await fetch(`${baseUrl}sign-in`, { signal: AbortSignal.timeout(10 * SECOND) });
  if (!answer.ok) throw new Error("the console cannot reach its sign-in provider");
  const provider = (await answer.json()) as Provider | null;
  if (!provider) return false;
  const { issuer, client_id, scope, authorization_endpoint, token_endpoint } = provider;
  rolesClaim = provider.roles_claim;
  userManager = new UserManager({
    authority: issuer,
    metadata: { issuer, authorization_endpoint, token_endpoint },
    client_id,
    scope,
    redirect_uri: baseUrl,
    automaticSilentRenew: false,
  });
  return true;
}

/** Restores the tab's session, or completes a sign-in if the provider has just redirected here. */
export async function resumeSession(): Promise<void> {
  const isReturn = new URLSearchParams(location.search).has("state");
  let hash = location.hash;
  try {
    if ((await loadProvider()) && isReturn) {
      hash = String((await userManager!.signinRedirectCallback()).state);
    }
  } catch (error) {
    if (isReturn) signInFailure = error;
  }
  if (isReturn) history.replaceState(null, "", baseUrl + hash);
}

/**
 * Whether the token is a JWT that has the claim `rolesClaim`, either under that exact name or as a
 * dotted path through nested claims.
 */
function hasRoles(token = ""): boolean {
  try {
    const payload = (token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/");
    const claims = JSON.parse(atob(payload)) as Record<string, unknown>;
    const within = (outer: unknown, key: string): unknown =>
      (outer as typeof claims | undefined)?.[key];
    return (claims[rolesClaim] ?? rolesClaim.split(".").reduce(within, claims)) !== undefined;
  } catch {
    return false;
  }
}

/** The token to send: the ID token, unless only the access token has the roles, as in Keycloak. */
function tokenOf({ id_token, access_token }: User): string | undefined {
  return !hasRoles(id_token) && hasRoles(access_token) ? access_token : id_token;
}

/** The token to send with a call. Renews it first if it is about to expire. */
export async function currentToken(): Promise<string | undefined> {
  const user = await userManager?.getUser();
  if (!user) return sessionStorage.getItem(TOKEN_STORAGE_KEY) ?? undefined;
  if (!user.refresh_token || user.profile.exp * SECOND - Date.now() > RENEW_BEFORE) {
    return tokenOf(user);
  }
  // Concurrent calls share one renewal, as a refresh token may work only once. If the renewal
  // fails, the old token is sent, and the console refuses it once it has expired.
  renewal ??= userManager!
    .signinSilent()
    .catch(() => undefined)
    .finally(() => (renewal = undefined));
  await renewal;
  const renewed = await userManager!.getUser();
  return renewed ? tokenOf(renewed) : undefined;
}

export function signInAtProvider(): Promise<void> {
  return userManager!.signinRedirect({ state: location.hash });
}

export async function signInWithToken(token: string): Promise<void> {
  if (!/^[!-~]+$/.test(token)) throw new Error("a token has no spaces or accents");
  await userManager?.removeUser();
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** Ends the session, and reloads the page to drop all cached data. */
export async function signOut(): Promise<void> {
  sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  await userManager?.removeUser();
  location.reload();
}
