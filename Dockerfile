FROM python:3.12-slim AS build
# "postgres,ml" adds the local models for embeddings and prose.
ARG EXTRAS=postgres
RUN python -m venv /opt/trimtab
ENV PATH=/opt/trimtab/bin:$PATH PIP_NO_CACHE_DIR=1
# The default torch brings gigabytes of GPU libraries that the gateway does not use.
RUN case ",$EXTRAS," in *,ml,*) pip install torch --index-url https://download.pytorch.org/whl/cpu ;; esac
COPY . /source
RUN pip install "/source[$EXTRAS]"
# With the vocabulary in the image, every replica counts alike from its first request.
RUN TIKTOKEN_CACHE_DIR=/opt/trimtab/tiktoken python -c "import tiktoken; tiktoken.get_encoding('o200k_base')"

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home trimtab && install -d -o trimtab -g trimtab -m 700 /state
COPY --from=build /opt/trimtab /opt/trimtab
ENV PATH=/opt/trimtab/bin:$PATH \
    TIKTOKEN_CACHE_DIR=/opt/trimtab/tiktoken \
    HF_HOME=/state/models \
    TRIMTAB_STATE_DIR=/state \
    TRIMTAB_HOST=0.0.0.0
USER 10001
VOLUME /state
EXPOSE 8746
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8746); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["trimtab"]
CMD ["serve"]
