FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY proxy proxy
COPY ssefix ssefix
# --build-arg EXTRAS=[tokenizers] adds support for tokenizer.json files.
ARG EXTRAS=
RUN python -m venv /opt/ssefix && /opt/ssefix/bin/pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM python:3.13-slim
COPY --from=build /opt/ssefix /opt/ssefix
RUN useradd --uid 10001 --create-home ssefix
ENV PATH=/opt/ssefix/bin:$PATH SSEFIX_HOST=0.0.0.0 SSEFIX_PORT=8787
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
WORKDIR /home/ssefix
EXPOSE 8787
# http.client, since urllib would obey HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SSEFIX_PORT']), timeout=3); c.request('GET', '/_ssefix/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["ssefix"]
CMD ["serve"]
