# From the repository's root:  docker build --file deploy/Dockerfile --tag kubestage .
#
# BASE needs Python 3.11 or later with pip 22.3 or later, and /bin/bash: NDB pods run the initializer through it.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY . /source
# pip compiles every module now, because a read-only container would otherwise compile them at each start.
RUN python3 -m venv --without-pip /opt/kubestage \
    && python3 -m pip --python /opt/kubestage/bin/python install --no-cache-dir --compile /source

FROM ${BASE}
COPY --from=build /opt/kubestage /opt/kubestage
ENV PATH=/opt/kubestage/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["kubestage"]
CMD ["run"]
