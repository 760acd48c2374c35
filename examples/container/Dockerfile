# From the root of the repository: docker build -f examples/container/Dockerfile .
FROM python:3.12 AS build
COPY . /source
RUN pip install /source
WORKDIR /app
COPY examples/digits_int8.tflite examples/container/serve.py ./
RUN delegate compile digits_int8.tflite -o digits.mdc --shape 1..16,8,8,1 --target avx2 --option disable-tflite-runtime-fallback=true
RUN cp "$(python -c 'import delegate; print(delegate.library_path())')" libmultidelegate.so && chmod -R a+rX .

FROM python:3.12-slim
RUN pip install ai-edge-litert
WORKDIR /app
COPY --from=build /app .
USER 65534
CMD python serve.py
