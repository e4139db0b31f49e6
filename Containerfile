# Builds the image that scripts/package makes, on any system that has a container engine.
FROM docker.io/library/debian:13-slim AS build
WORKDIR /source
COPY scripts/install-packages scripts/
RUN scripts/install-packages build package
COPY . .
RUN scripts/package /package \
    && mkdir /image \
    && packaging/make-image-layer /package/penstock-*.tar.gz >/layer.tar \
    && tar --extract --file /layer.tar --directory /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/bin
VOLUME /var/lib/penstock
EXPOSE 8080/tcp
ENTRYPOINT ["penstock"]
# Beyond loopback, the API does not start without PENSTOCK_API_TOKEN.
CMD ["serve", "--config", "/etc/penstock/policy.yaml", "--api", "0.0.0.0:8080"]
