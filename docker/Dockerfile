# One image for the API, MLflow and the Ray nodes, because a node rejects work from another Headway version.
# The torch wheel from PyPI includes the CUDA libraries, so the image also supports GPUs.
FROM python:3.14-slim

# torch.compile needs a compiler, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home headway \
    && install -d -o headway /data /var/lib/mlflow

# Set EXTRAS to "[kubernetes]" for KubeRay.
ARG EXTRAS=""
RUN --mount=target=/source --mount=type=cache,target=/root/.cache/pip pip install "/source${EXTRAS}"

USER 1000
WORKDIR /home/headway
# KubeRay runs `ray start` directly. This variable and ray_bootstrap_config.yaml stop Ray from querying cloud metadata.
ENV RAY_USAGE_STATS_ENABLED=0
RUN echo '{}' > ray_bootstrap_config.yaml && mkdir -p .local/share/headway

CMD ["headway", "serve", "--host", "0.0.0.0"]
