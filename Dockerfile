# The server. See docs/deploying.md. ONNX Runtime has no build for Python 3.15 yet.
FROM python:3.14-slim

# The codecs beyond G.711, G.722 and Opus. Their versions are those of the base image's Debian.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libbcg729-0 libgsm1 libopencore-amrnb0 libopencore-amrwb0 \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '/tmp/source[server,webrtc,postgres]' \
    && rm -rf /tmp/source \
    && useradd --system --uid 10001 --create-home --home-dir /var/lib/laidline laidline

USER 10001
# The signing key, compiled kernels and, with no LAIDLINE_DB, the ledger.
VOLUME /var/lib/laidline
EXPOSE 8080
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["laidline-stream"]
CMD ["serve", "--json", "--http", "0.0.0.0:8080", "--key-dir", "/etc/laidline/keys"]
