# From the repository's root:  docker build --file deploy/Dockerfile --tag kubestage .
#
# BASE needs Python 3.11 or later with pip 22.3 or later, and /bin/bash: NDB pods run the initializer through it.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
COPY . /source
# The asyncio twin of the kubernetes package is never imported, and is a third of the whole.
# All else is compiled now, because a read-only container would compile it at every start.
RUN python3 -m venv --without-pip /opt/kubestage \
    && python3 -m pip --python /opt/kubestage/bin/python install --no-cache-dir --no-compile /source \
    && rm -rf /opt/kubestage/lib/python*/site-packages/kubernetes/aio \
    && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/kubestage/lib

FROM ${BASE}
COPY --from=build /opt/kubestage /opt/kubestage
ENV PATH=/opt/kubestage/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["kubestage"]
CMD ["run"]
