# Build from the repository's root: docker build --file deploy/Dockerfile --tag wispgate .

FROM python:3.13-slim AS build
WORKDIR /src
RUN python -m venv /opt/wispgate
# The pins come first, so that a change to the code doesn't install them again.
COPY requirements.txt ./
RUN /opt/wispgate/bin/pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
RUN /opt/wispgate/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/wispgate wispgate
COPY --from=build /opt/wispgate /opt/wispgate
COPY deploy/config /etc/wispgate
ENV PATH=/opt/wispgate/bin:$PATH
ENV WISPGATE_CONFIG=/etc/wispgate/wispgate.yaml
ENV WISPGATE_DATA_DIR=/var/lib/wispgate
WORKDIR /var/lib/wispgate
# A number, which Kubernetes needs in order to see that this isn't root.
USER 10001
EXPOSE 4000
# http.client, since urllib would send this through any proxy that the environment names.
HEALTHCHECK --interval=5s --timeout=4s --start-period=30s \
    CMD ["python", "-c", "import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', 4000); c.request('GET', '/health/readiness'); sys.exit(c.getresponse().status != 200)"]
CMD ["wispgate", "serve", "--host", "0.0.0.0", "--port", "4000"]
