FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
# As constraints, the pins install nothing by themselves, so the tools for testing stay out.
RUN python -m venv --without-pip /opt/outboxd \
    && python -m pip --python /opt/outboxd/bin/python install --no-cache-dir --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/outboxd /opt/outboxd
ENV PATH=/opt/outboxd/bin:$PATH
# An outboxd.toml mounted here is read.
WORKDIR /etc/outboxd
USER 10001:10001
ENTRYPOINT ["outboxd"]
CMD ["--help"]
