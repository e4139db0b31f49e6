# The tests do not build this file. They test the package that it installs.
FROM docker.io/library/debian:12-slim AS build
WORKDIR /source
COPY . .
RUN scripts/package /package

FROM docker.io/library/debian:12-slim
RUN --mount=type=bind,from=build,source=/package,target=/package \
    apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates /package/penstock_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 700 -o penstock -g penstock /var/lib/penstock
USER penstock
VOLUME /var/lib/penstock
EXPOSE 8080
ENTRYPOINT ["penstock"]
# Beyond loopback, the API does not start without PENSTOCK_API_TOKEN.
CMD ["serve", "--config", "/etc/penstock/policy.yaml", "--api", "0.0.0.0:8080"]
