# docker build -f deploy/images/worker.Dockerfile -t tocsin-worker:0.1.0 .
# The full image, since pyjpegls has to be compiled.
FROM python:3.14-trixie AS build
WORKDIR /source
COPY . .
RUN UV_LINK_MODE=copy sh deploy/images/install.sh worker /opt/tocsin

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home --home-dir /var/lib/tocsin tocsin \
    && install -d -o tocsin -m 700 /var/lib/tocsin/images
COPY --from=build /opt/tocsin /opt/tocsin
ENV PATH=/opt/tocsin/bin:$PATH TOCSIN_CONFIG=/etc/tocsin/tocsin.toml TOCSIN_SECRETS=/run/secrets/tocsin
USER 10001
WORKDIR /var/lib/tocsin
EXPOSE 2575 8410 11112
ENTRYPOINT ["tocsin"]
CMD ["run"]
