"""Writes .litertlm bundles with Google's own builder."""

from litert_lm_builder import LitertLmFileBuilder, TfLiteModelType


def write_bundle(path, models, metadata=None, tokenizer=None, weights=None):
    """`models` and `weights` have contents by role, such as "EMBEDDER". `tokenizer` is a .json or a .model file."""
    builder = LitertLmFileBuilder()

    def part(name, content):
        (file := path.with_name(name)).write_bytes(content)
        return str(file)

    if metadata:
        builder.add_llm_metadata(part("metadata.pb", metadata.SerializeToString()))
    if tokenizer:
        add = builder.add_hf_tokenizer if tokenizer.suffix == ".json" else builder.add_sentencepiece_tokenizer
        add(str(tokenizer))
    for role, content in models.items():
        builder.add_tflite_model(part(f"{role}.tflite", content), TfLiteModelType[role])
    for role, content in (weights or {}).items():
        builder.add_tflite_weights(part(f"{role}.weights", content), TfLiteModelType[role])
    with open(path, "wb") as file:
        builder.build(file)
    return path
