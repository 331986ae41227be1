FROM python:3.12-slim-trixie AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/tuckerbox UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --extra cluster --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --extra cluster --no-editable

FROM python:3.12-slim-trixie
# Arrow reads only the system's time zones, and Debian packages names such as US/Eastern apart.
RUN apt-get update && apt-get install -y --no-install-recommends openssl tzdata-legacy && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home tuckerbox && install -d -m 700 -o tuckerbox /data /tls && install -d -o tuckerbox /var/cache/tuckerbox
COPY --from=build /opt/tuckerbox /opt/tuckerbox
ENV PATH=/opt/tuckerbox/bin:$PATH TUCKERBOX_DATA_DIR=/data NUMBA_CACHE_DIR=/var/cache/tuckerbox
USER 10001
RUN tuckerbox compile
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tuckerbox"]
CMD ["serve", "--host", "0.0.0.0"]
