# OLM v0 runs this image to query the catalog. OLM v1 only reads /configs, so there `scratch` will do.
ARG BASE
FROM ${BASE}

COPY catalog /configs
LABEL operators.operatorframework.io.index.configs.v1=/configs

ENTRYPOINT ["/bin/opm"]
CMD ["serve", "/configs"]
