FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/keelwatch \
    && /opt/keelwatch/bin/pip install --no-cache-dir --constraint constraints.txt '.[apprise,postgres]'

FROM python:3.11-slim
RUN useradd --uid 10001 keelwatch && install --directory --owner keelwatch --mode 700 /data
COPY --from=build /opt/keelwatch /opt/keelwatch
ENV PATH=/opt/keelwatch/bin:$PATH KEELWATCH_DATA_DIR=/data
USER keelwatch
VOLUME /data
EXPOSE 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:4318/readyz')"]
ENTRYPOINT ["keelwatch"]
CMD ["serve", "--host", "0.0.0.0"]
