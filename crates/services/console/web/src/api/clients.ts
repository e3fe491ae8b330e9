/** The gRPC-Web clients of the console's services. Each call carries the session's token. */

import { createClient, type Interceptor } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";

import { ConsoleService } from "@/gen/portent/console/v1/console_pb";
import { DemoService } from "@/gen/portent/console/v1/demo_pb";
import { MonitorService } from "@/gen/portent/console/v1/monitor_pb";
import { TuningService } from "@/gen/portent/console/v1/tuning_pb";
import { MINUTE } from "@/text";

import { baseUrl, currentToken } from "./session";

const withToken: Interceptor = (next) => async (request) => {
  const token = await currentToken();
  if (token) request.header.set("authorization", `Bearer ${token}`);
  return next(request);
};

const transport = createGrpcWebTransport({
  baseUrl,
  defaultTimeoutMs: MINUTE / 2,
  interceptors: [withToken],
});

export const api = createClient(ConsoleService, transport);
export const monitor = createClient(MonitorService, transport);
export const tuning = createClient(TuningService, transport);
export const demo = createClient(DemoService, transport);

/** A longer timeout, for calls that process a whole data set or wait for every partition. */
export const LONG_TIMEOUT = { timeoutMs: 10 * MINUTE };
