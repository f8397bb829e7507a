# docker build .                 the CPU image
# docker build --target gpu .    the image for NEARCASE_DEVICE=cuda

FROM python:3.11-slim-bookworm AS sources
RUN python -m venv /opt/nearcase
ENV PATH=/opt/nearcase/bin:$PATH
WORKDIR /src
COPY constraints.txt ./

FROM sources AS build-cpu
# The default build of torch brings gigabytes of CUDA libraries.
RUN pip install --no-cache-dir --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu --no-deps torch
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .

FROM sources AS build-gpu
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && pip uninstall --yes faiss-cpu \
    && pip install --no-cache-dir --constraint constraints.txt faiss-gpu

FROM python:3.11-slim-bookworm AS runtime
RUN useradd --uid 10001 --create-home nearcase && install --directory --owner nearcase --mode 700 /var/lib/nearcase
ENV PATH=/opt/nearcase/bin:$PATH NEARCASE_HOME=/var/lib/nearcase
USER 10001
VOLUME /var/lib/nearcase
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["nearcase"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]

FROM runtime AS gpu
USER 0
# Triton compiles its launcher on first use.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
USER 10001
ENV NEARCASE_DEVICE=cuda
COPY --from=build-gpu /opt/nearcase /opt/nearcase

FROM runtime AS cpu
COPY --from=build-cpu /opt/nearcase /opt/nearcase
