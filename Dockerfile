# The image holds one static binary, and the roots of trust for servers that have a public certificate.
ARG BUILDER=rust:1.95-bookworm
FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN hack/package binary /machinist

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /machinist /
USER 65532:65532
ENTRYPOINT ["/machinist"]
