/** The sign-in form, for a token or an OpenID Connect provider. */

import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { monitor } from "./api/clients";
import { loadProvider, signInAtProvider, signInFailure, signInWithToken } from "./api/session";
import { ActionButton, type FormValues, Form, Input } from "./ui/forms";
import { Panel } from "./ui/layout";
import { ErrorNotice } from "./ui/states";

/** Signs in with the form's token, and makes a call that throws if the console refuses it. */
async function tryToken(formValues: FormValues): Promise<void> {
  await signInWithToken(formValues.text("token").trim());
  await monitor.getOverview({});
}

/** The sign-in page. `accessError` is set if the user has signed in, but lacks the role needed. */
export function SignIn({ accessError }: { accessError: unknown }): ReactNode {
  const provider = useQuery({ queryKey: ["provider"], queryFn: loadProvider });
  return (
    <main className="sign-in">
      <h1>Portent</h1>
      <Panel title="Sign in">
        <ErrorNotice error={signInFailure ?? accessError ?? provider.error} />
        {provider.data && (
          <ActionButton className="primary" run={signInAtProvider}>
            Sign in with your account
          </ActionButton>
        )}
        <Form action="Use the token" run={tryToken}>
          <Input label="Token" name="token" type="password" size={32} required />
        </Form>
      </Panel>
    </main>
  );
}
