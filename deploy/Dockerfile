# Build the image from the repository's root: docker build -f deploy/Dockerfile -t portent .
# Dockerfile.dockerignore lists what is left out of the build context.

FROM node:22-bookworm-slim AS node

FROM rust:1.95-bookworm AS build
COPY --from=node /usr/local /usr/local
WORKDIR /source
COPY . .
RUN deploy/build-files /image

# The final image holds only the static binary, the licence and the public CA certificates.
FROM scratch
COPY --from=build /image /
USER 65532:65532
EXPOSE 7400 7401 7402 7403
ENTRYPOINT ["/portent"]
CMD ["--help"]
