/** Who the page calls as. A token is kept for as long as the tab is open, and no longer. */

import { type User, UserManager } from "oidc-client-ts";

import { SECOND } from "@/text";

export const baseUrl = new URL(".", location.href).href;

const TOKEN = "portent.v1.token";
const RENEW_BEFORE = 30 * SECOND;

/** What the console's `/sign-in` says of its OpenID Connect provider. */
interface Provider {
  issuer: string;
  client_id: string;
  scope: string;
  roles_claim: string;
  authorization_endpoint: string;
  token_endpoint: string;
}

let users: UserManager | undefined;
let rolesClaim = "";
let renewal: Promise<unknown> | undefined;

/** Why the last return from the provider did not sign anybody in. */
export let signInFailure: unknown;

/** Whether there is a provider. */
export async function findProvider(): Promise<boolean> {
  if (users) return true;
  const answer = await fetch(`${baseUrl}sign-in`, { signal: AbortSignal.timeout(10 * SECOND) });
  if (!answer.ok) throw new Error("the console cannot reach its sign-in provider");
  const provider = (await answer.json()) as Provider | null;
  if (!provider) return false;
  const { issuer, client_id, scope, authorization_endpoint, token_endpoint } = provider;
  rolesClaim = provider.roles_claim;
  users = new UserManager({
    authority: issuer,
    metadata: { issuer, authorization_endpoint, token_endpoint },
    client_id,
    scope,
    redirect_uri: baseUrl,
    automaticSilentRenew: false,
  });
  return true;
}

/** Picks up the tab's session, or the one that the provider has just sent the browser back with. */
export async function resumeSession(): Promise<void> {
  const isReturn = new URLSearchParams(location.search).has("state");
  let hash = location.hash;
  try {
    if ((await findProvider()) && isReturn) {
      hash = String((await users!.signinRedirectCallback()).state);
    }
  } catch (error) {
    if (isReturn) signInFailure = error;
  }
  if (isReturn) history.replaceState(null, "", baseUrl + hash);
}

/** Whether a token is a JWT with the claim of roles, by its whole name or by a path with dots. */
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

/** The ID token, unless only the access token has the roles, as Keycloak's does by default. */
function tokenOf({ id_token, access_token }: User): string | undefined {
  return !hasRoles(id_token) && hasRoles(access_token) ? access_token : id_token;
}

export async function currentToken(): Promise<string | undefined> {
  const user = await users?.getUser();
  if (!user) return sessionStorage.getItem(TOKEN) ?? undefined;
  if (!user.refresh_token || user.profile.exp * SECOND - Date.now() > RENEW_BEFORE) {
    return tokenOf(user);
  }
  // A refresh token may work only once. If it fails, the console refuses the old token.
  renewal ??= users!
    .signinSilent()
    .catch(() => undefined)
    .finally(() => (renewal = undefined));
  await renewal;
  const renewed = await users!.getUser();
  return renewed ? tokenOf(renewed) : undefined;
}

export function signInAtProvider(): Promise<void> {
  return users!.signinRedirect({ state: location.hash });
}

export async function signInWithToken(token: string): Promise<void> {
  if (!/^[!-~]+$/.test(token)) throw new Error("a token has no spaces or accents");
  await users?.removeUser();
  sessionStorage.setItem(TOKEN, token);
}

/** The page is loaded again, so that nothing it has read stays. */
export async function signOut(): Promise<void> {
  sessionStorage.removeItem(TOKEN);
  await users?.removeUser();
  location.reload();
}
