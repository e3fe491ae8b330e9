# Every component on one machine, for trying Portent out: docker compose -f deploy/compose.yaml up
# It has no TLS or authentication, so its ports are published on loopback alone.
name: portent

x-component: &component
  image: portent
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 30s
  depends_on: [nats]
  environment:
    PORTENT_NATS: nats://nats:4222
    PORTENT_KEY_FIELD: ${PORTENT_KEY_FIELD:-vehicle}

services:
  nats:
    image: nats:2.15.1
    command: [--jetstream, --store_dir, /data]
    restart: unless-stopped
    volumes: [streams:/data]

  console:
    <<: *component
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    command: [serve, console, --allow-unauthenticated, --api-listen=0.0.0.0:7400]
    ports: [127.0.0.1:7400:7400]

  ingest:
    <<: *component
    command:
      - serve
      - ingest
      - --allow-unauthenticated
      - --http-listen=0.0.0.0:7401
      - --tcp-listen=0.0.0.0:7402
      - --grpc-listen=0.0.0.0:7403
    ports: [127.0.0.1:7401-7403:7401-7403]

  semantic: { <<: *component, command: [serve, semantic] }
  matcher: { <<: *component, command: [serve, matcher] }
  predictor: { <<: *component, command: [serve, predictor] }
  optimizer: { <<: *component, command: [serve, optimizer] }
  alarm-sink: { <<: *component, command: [serve, alarm-sink] }

volumes:
  streams:
