FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/threshold \
    && pip --python /opt/threshold/bin/python install --no-cache-dir --constraint requirements.lock .

FROM python:3.13-slim
RUN install --directory --owner=10001 --group=10001 /data
COPY --from=build /opt/threshold /opt/threshold
ENV PATH=/opt/threshold/bin:$PATH
ENV THRESHOLD_DATA_DIR=/data
ENV THRESHOLD_HTTP_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 6066
# With no handler for proxies: Docker hands its HTTP_PROXY to every container.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/readyz' % os.getenv('THRESHOLD_HTTP_PORT', 6066))"]
ENTRYPOINT ["threshold"]
CMD ["worker"]
