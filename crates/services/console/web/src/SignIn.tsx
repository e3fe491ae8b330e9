import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { monitor } from "./api/clients";
import { findProvider, signInAtProvider, signInFailure, signInWithToken } from "./api/session";
import { Action, type Entries, Form, Input } from "./ui/forms";
import { Panel } from "./ui/layout";
import { Problem } from "./ui/states";

async function tryToken(entries: Entries): Promise<void> {
  await signInWithToken(entries.text("token").trim());
  await monitor.getOverview({});
}

/** `refusal` is why somebody who has signed in may not look. */
export function SignIn({ refusal }: { refusal: unknown }): ReactNode {
  const provider = useQuery({ queryKey: ["provider"], queryFn: findProvider });
  return (
    <main className="sign-in">
      <h1>Portent</h1>
      <Panel title="Sign in">
        <Problem error={signInFailure ?? refusal ?? provider.error} />
        {provider.data && (
          <Action className="primary" run={signInAtProvider}>
            Sign in with your account
          </Action>
        )}
        <Form action="Use the token" run={tryToken}>
          <Input label="Token" name="token" type="password" size={32} required />
        </Form>
      </Panel>
    </main>
  );
}
