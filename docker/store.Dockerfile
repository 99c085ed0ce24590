# The static SeaweedFS binary, without the upstream entry point, which starts as root.
FROM alpine:3.22
COPY --from=chrislusf/seaweedfs:4.18 /usr/bin/weed /usr/bin/weed
RUN install -d -o 1000 /var/lib/store
USER 1000
