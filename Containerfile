# `make image` builds this, from a folder that it fills with the static binaries and their licences.
FROM scratch

ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="descheduler" \
      org.opencontainers.image.description="A workload balancer for Kubernetes and KubeVirt, and its operator" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"

COPY . /

# Any user will do. A number lets the kubelet verify runAsNonRoot.
USER 65532:65532
CMD ["/bin/descheduler", "--help"]
