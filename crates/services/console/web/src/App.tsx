/** The page's frame: the menu, the status bar and the current page, or else the sign-in form. */

import { type ReactNode, useEffect, useRef } from "react";

import { AlarmsPage } from "./alarms/AlarmsPage";
import { errorMessage, lacksRole } from "./api/errors";
import { useOverviewQuery, useAccessError } from "./api/overview";
import { queryClient } from "./api/queries";
import { signOut } from "./api/session";
import { EntityPage } from "./entity/EntityPage";
import { FleetPage } from "./fleet/FleetPage";
import { ForecastsPage } from "./forecasts/ForecastsPage";
import { Clock } from "./gen/portent/event/v1/clock_pb";
import icon from "./icon.svg";
import { href, type Page, useRoute } from "./route";
import { RulesPage } from "./rules/RulesPage";
import { SignIn } from "./SignIn";
import { HealthWarning } from "./system/HealthWarning";
import { SystemPage } from "./system/SystemPage";
import { pluralize, formatTime, timeZone } from "./text";
import { TunePage } from "./tune/TunePage";
import { ErrorBoundary } from "./ui/ErrorBoundary";
import { Level } from "./ui/Level";

const PAGES: Record<Page, { title: string; View: () => ReactNode }> = {
  fleet: { title: "Fleet", View: FleetPage },
  entity: { title: "Entity", View: EntityPage },
  alarms: { title: "Alarms", View: AlarmsPage },
  forecasts: { title: "Forecasts", View: ForecastsPage },
  rules: { title: "Rules", View: RulesPage },
  tune: { title: "Label and tune", View: TunePage },
  system: { title: "System", View: SystemPage },
};

const MENU: Page[] = ["fleet", "alarms", "forecasts", "rules", "tune", "system"];

export function App(): ReactNode {
  const accessError = useAccessError();
  return accessError ? (
    <SignIn accessError={lacksRole(accessError) ? accessError : undefined} />
  ) : (
    <Pages />
  );
}

/** The header with the menu, and the current page below it. */
function Pages(): ReactNode {
  const { page } = useRoute();
  const { title, View } = PAGES[page];
  const main = useRef<HTMLElement>(null);
  useEffect(() => void main.current?.scrollTo(0, 0), [page]);
  return (
    <>
      <header className="top">
        <button className="skip" onClick={() => main.current?.focus()}>
          Skip to content
        </button>
        <a className="brand" href={href("fleet")}>
          <img src={icon} alt="" width={24} height={24} />
          Portent
        </a>
        <nav aria-label="Pages">
          {MENU.map((it) => (
            <a key={it} href={href(it)} aria-current={it === page ? "page" : undefined}>
              {PAGES[it].title}
            </a>
          ))}
        </nav>
        <StatusBar title={title} />
      </header>
      <main ref={main} tabIndex={-1}>
        <ErrorBoundary key={page}>
          <View />
        </ErrorBoundary>
      </main>
    </>
  );
}

/** Shows the raised alarms, the installation's time and the user, and warns when offline. */
function StatusBar({ title }: { title: string }): ReactNode {
  const { data, error, dataUpdatedAt } = useOverviewQuery();
  const isOffline = error !== null;
  useEffect(() => {
    return () => {
      if (isOffline) void queryClient.invalidateQueries();
    };
  }, [isOffline]);

  const raised = data?.raisedAlarms ?? 0;
  useEffect(() => {
    const prefix = isOffline ? "(offline) " : raised > 0 ? `(${raised}) ` : "";
    document.title = `${prefix}${title} · Portent`;
  }, [isOffline, raised, title]);

  return (
    <>
      <div className="status-bar">
        {data && raised > 0 && (
          <a href={href("alarms")}>
            <Level level={data.worstLevel} /> {pluralize(raised, "alarm")} raised
          </a>
        )}
        {data && (
          <span className="muted clock" title={`Times are in ${timeZone}`}>
            {data.clock === Clock.REPLAY && "Replay "}
            {formatTime(data.nowMs)}
          </span>
        )}
        {data?.caller && (
          <>
            <span className="muted caller">
              {data.caller} ({data.role})
            </span>
            <button onClick={() => void signOut()}>Sign out</button>
          </>
        )}
      </div>
      {data && !error && <HealthWarning />}
      {error && (
        <p className="offline" role="alert">
          <strong>Not connected.</strong> {errorMessage(error)}{" "}
          {data && `What you see is from ${formatTime(dataUpdatedAt)}. `}
          Trying again…
        </p>
      )}
    </>
  );
}
