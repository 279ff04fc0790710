FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/queuedeck
COPY requirements.txt .
RUN /opt/queuedeck/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN /opt/queuedeck/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home queuedeck && install -d -o queuedeck -m 700 /data
COPY --from=build /opt/queuedeck /opt/queuedeck
ENV PATH=/opt/queuedeck/bin:$PATH QUEUEDECK_HOME=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
EXPOSE 8000
# No sign-in link goes into the container's logs. To get one:
#   docker exec CONTAINER queuedeck link local-admin --role admin
CMD ["queuedeck", "serve", "--host", "0.0.0.0"]
