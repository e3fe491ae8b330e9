/** The forecasts page: open forecasts, recent predictions and scorecards. */

import { useQuery } from "@tanstack/react-query";
import type { ReactNode } from "react";

import { api } from "@/api/clients";
import type { Scorecard } from "@/gen/portent/forecast/v1/scorecard_pb";
import { replaceParams, useRoute } from "@/route";
import { number, SECOND } from "@/text";
import { Select } from "@/ui/forms";
import { Heading, Panel } from "@/ui/layout";
import { Empty, Loaded, Loading } from "@/ui/states";

import { ForecastTable } from "./ForecastTable";
import { PredictionTable, useForecasts } from "./predictions";
import { ScorecardView } from "./ScorecardView";

export function ForecastsPage(): ReactNode {
  const open = useForecasts();
  const cards = useQuery({
    queryKey: ["scorecards"],
    queryFn: ({ signal }) => api.listScorecards({}, { signal }),
    refetchInterval: 5 * SECOND,
  });
  return (
    <div className="page">
      <Heading title="Forecasts" />
      <div className="forecast-panels">
        <Panel title="Likely to fire">
          <div className="fixed-height">
            <Loaded query={open}>
              {({ forecasts, total, loading }) => (
                <>
                  {loading ? <Loading /> : <ForecastTable reports={forecasts} />}
                  {total > forecasts.length && (
                    <p className="muted">These are the likeliest of {number(total)}.</p>
                  )}
                </>
              )}
            </Loaded>
          </div>
        </Panel>
        <Panel title="Latest predictions">
          <div className="fixed-height">
            <Loaded query={open}>
              {({ predictions, loading }) =>
                loading ? <Loading /> : <PredictionTable reports={predictions} />
              }
            </Loaded>
          </div>
        </Panel>
      </div>
      <Panel title="How well each rule is forecast">
        <Loaded query={cards}>{({ scorecards }) => <Scorecards cards={scorecards} />}</Loaded>
      </Panel>
    </div>
  );
}

function Scorecards({ cards }: { cards: Scorecard[] }): ReactNode {
  const { params } = useRoute();
  const nameOf = (card: Scorecard): string => `${card.rule} in ${card.ruleSet}`;
  const card = cards.find((it) => nameOf(it) === params.rule) ?? cards[0];
  if (!card) {
    return (
      <Empty title="No rule has a scorecard yet">
        Sequences are forecast, and so are rules with @anticipate. Their scores follow within 30 s.
      </Empty>
    );
  }
  return (
    <>
      <Select
        label="Rule"
        value={nameOf(card)}
        options={cards.map(nameOf)}
        onChange={({ target }) => replaceParams({ rule: target.value })}
      />
      <ScorecardView card={card} />
    </>
  );
}
