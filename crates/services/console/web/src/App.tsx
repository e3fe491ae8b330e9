import { type ReactNode, useEffect, useRef } from "react";

import { AlarmsPage } from "./alarms/AlarmsPage";
import { explain, lacksRole } from "./api/errors";
import { useOverviewQuery, useRefusal } from "./api/overview";
import { queries } from "./api/queries";
import { signOut } from "./api/session";
import { EntityPage } from "./entity/EntityPage";
import { FleetPage } from "./fleet/FleetPage";
import { ForecastsPage } from "./forecasts/ForecastsPage";
import { Clock } from "./gen/portent/event/v1/clock_pb";
import icon from "./icon.svg";
import { href, type Page, useRoute } from "./route";
import { RulesPage } from "./rules/RulesPage";
import { SignIn } from "./SignIn";
import { Problems } from "./system/Problems";
import { SystemPage } from "./system/SystemPage";
import { counted, moment, timeZone } from "./text";
import { TunePage } from "./tune/TunePage";
import { Boundary } from "./ui/Boundary";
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
  const refusal = useRefusal();
  return refusal ? <SignIn refusal={lacksRole(refusal) ? refusal : undefined} /> : <Pages />;
}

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
        <Pulse title={title} />
      </header>
      <main ref={main} tabIndex={-1}>
        <Boundary key={page}>
          <View />
        </Boundary>
      </main>
    </>
  );
}

/** The alarms that wait, the installation's time, and whether the page is still up to date. */
function Pulse({ title }: { title: string }): ReactNode {
  const { data, error, dataUpdatedAt } = useOverviewQuery();
  const isCutOff = error !== null;
  useEffect(() => {
    return () => {
      if (isCutOff) void queries.invalidateQueries();
    };
  }, [isCutOff]);

  const raised = data?.raisedAlarms ?? 0;
  useEffect(() => {
    const prefix = isCutOff ? "(offline) " : raised > 0 ? `(${raised}) ` : "";
    document.title = `${prefix}${title} · Portent`;
  }, [isCutOff, raised, title]);

  return (
    <>
      <div className="pulse">
        {data && raised > 0 && (
          <a href={href("alarms")}>
            <Level level={data.worstLevel} /> {counted(raised, "alarm")} raised
          </a>
        )}
        {data && (
          <span className="quiet clock" title={`Times are in ${timeZone}`}>
            {data.clock === Clock.REPLAY && "Replay "}
            {moment(data.nowMs)}
          </span>
        )}
        {data?.caller && (
          <>
            <span className="quiet caller">
              {data.caller} ({data.role})
            </span>
            <button onClick={() => void signOut()}>Sign out</button>
          </>
        )}
      </div>
      {data && !error && <Problems />}
      {error && (
        <p className="offline" role="alert">
          <strong>Not connected.</strong> {explain(error)}{" "}
          {data && `What you see is from ${moment(dataUpdatedAt)}. `}
          Trying again…
        </p>
      )}
    </>
  );
}
