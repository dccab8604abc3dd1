FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build-static /out/gale && scripts/print-notices >/out/NOTICES
RUN install -d -m 1777 /out/root/var/tmp

FROM scratch
# For S3 and rediss://.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/gale /bin/gale
COPY --from=build /out/NOTICES /usr/share/doc/gale/NOTICES
# For state that exceeds the memory budget.
COPY --from=build /out/root /
USER 65532:65532
ENTRYPOINT ["/bin/gale"]
