"""Streams a language model's answer to a prompt, and prints its speed.

    pip install ".[text]"
    python examples/generate_text.py model.litertlm "Why is the sky blue?"

The tokenizer, the prompt template and the stop tokens come from the bundle. Each step takes the likeliest token.
"""

import argparse
import io
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from litert_lm_builder.litertlm_header_schema_py_generated import AnySectionDataType as SectionKind
from litert_lm_builder.litertlm_peek import read_litertlm_header
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

import delegate

DECODE = "decode"
HIDDEN = -1e30  # what an additive mask holds at a position that a token may not see
UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # a character of which only the first tokens have come


class Vocabulary(NamedTuple):
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]

    def ids(self, token: Any) -> list[int]:
        """The metadata gives a special token as ids or as text."""
        return list(token.token_ids.ids) or self.encode(token.token_str)


def read_section(bundle: str, kind: int) -> bytes:
    """The first section of this kind. It is empty if there is none."""
    sections = read_litertlm_header(bundle, io.StringIO()).SectionMetadata()
    for section in map(sections.Objects, range(sections.ObjectsLength())):
        if section.DataType() == kind:
            with open(bundle, "rb") as file:
                file.seek(section.BeginOffset())
                return file.read(section.EndOffset() - section.BeginOffset())
    return b""


def read_vocabulary(bundle: str) -> Vocabulary:
    if packed := read_section(bundle, SectionKind.HF_Tokenizer_Zlib):
        tokenizer = Tokenizer.from_str(zlib.decompress(packed[8:]).decode())  # the first 8 bytes are the unpacked size
        if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
            tokenizer = tokenizer.compile()
        return Vocabulary(lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.decode)
    if pieces := read_section(bundle, SectionKind.SP_Tokenizer):
        processor = SentencePieceProcessor(model_proto=pieces)
        return Vocabulary(processor.encode, processor.decode)
    raise delegate.InputError(f"{bundle}: the bundle has no tokenizer")


def prompt_tokens(prompt: str, metadata: Any, vocabulary: Vocabulary) -> list[int]:
    """The user's turn and the opening of the model's, after one start token."""
    if metadata.jinja_prompt_template:
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        messages = [{"role": "user", "content": prompt}]
        text = jinja.from_string(metadata.jinja_prompt_template).render(messages=messages, add_generation_prompt=True)
    else:
        turns = metadata.prompt_templates
        text = turns.user.prefix + prompt + turns.user.suffix + turns.model.prefix
    tokens, start = vocabulary.encode(text), vocabulary.ids(metadata.start_token)
    return tokens if tokens[: len(start)] == start else start + tokens


class LanguageModel:
    """Runs the signatures of a CompiledModel over one KV cache."""

    def __init__(self, model: Any, max_tokens: int) -> None:
        """`max_tokens` is the length of the cache, for a model that has no mask to show it."""
        signatures = model.get_signature_list()
        self.model = model
        self.details = {key: model.get_input_tensor_details(key) for key in signatures}
        prefills = [key for key in signatures if key.startswith("prefill")]
        if not prefills or DECODE not in signatures:
            raise delegate.InputError(f"the model needs the signatures prefill and decode, and has {list(signatures)}")
        names = signatures[DECODE]["inputs"]
        cached = [name for name in names if name in signatures[DECODE]["outputs"]]
        if set(names) - {*cached, "mask"} != {"tokens", "input_pos"}:
            raise delegate.InputError(f"the model must take tokens, input_pos, a mask and its cache, and takes {names}")
        self.widths = {key: self.details[key]["tokens"]["shape"][-1] for key in prefills}
        self.capacity = self.details[DECODE]["mask"]["shape"][-1] if "mask" in names else max_tokens
        self.vocabulary_size = model.get_output_tensor_details(DECODE)["logits"]["shape"][-1]

        # One buffer is both the input and the output of each cache tensor, in every signature, so it is never copied.
        cache = {name: model.create_input_buffer_by_name(DECODE, name) for name in cached}
        for name, buffer in cache.items():
            buffer.write(np.zeros(self.details[DECODE][name]["shape"], self.details[DECODE][name]["dtype"]).ravel())
        self.inputs, self.outputs = {}, {}
        for key in (*prefills, DECODE):
            self.inputs[key] = {
                name: cache.get(name) or model.create_input_buffer_by_name(key, name)
                for name in signatures[key]["inputs"]
            }
            self.outputs[key] = {
                name: cache.get(name) or model.create_output_buffer_by_name(key, name)
                for name in signatures[key]["outputs"]
            }

    def prefill(self, tokens: list[int]) -> None:
        """Puts the tokens in the cache. Later steps overwrite what the padding of the last chunk leaves there."""
        position = 0
        while position < len(tokens):
            room, left = self.capacity - position, len(tokens) - position
            fitting = sorted((width, key) for key, width in self.widths.items() if width <= room) or [(1, DECODE)]
            width, key = next((each for each in fitting if each[0] >= left), fitting[-1])
            chunk = tokens[position : position + width]
            self.run(key, chunk + [0] * (width - len(chunk)), position)
            position += width

    def decode(self, token: int, position: int) -> int:
        """The token that follows."""
        self.run(DECODE, [token], position)
        return int(np.argmax(self.outputs[DECODE]["logits"].read(self.vocabulary_size, np.float32)))

    def run(self, key: str, tokens: list[int], first: int) -> None:
        """One signature, on tokens from the position `first` on."""
        inputs, positions = self.inputs[key], np.arange(first, first + len(tokens), dtype=np.int32)
        inputs["tokens"].write(np.array(tokens, np.int32))
        inputs["input_pos"].write(positions)
        if "mask" in inputs:
            visible = (np.arange(self.capacity) <= positions[:, None]).ravel()
            is_boolean = self.details[key]["mask"]["dtype"] == "bool"
            inputs["mask"].write(visible if is_boolean else np.where(visible, 0, HIDDEN).astype(np.float32))
        self.model.run_by_name(key, inputs, self.outputs[key])


def answer_so_far(generated: list[int], stops: list[list[int]]) -> tuple[list[int], bool]:
    """The tokens that are sure to be in the answer, and whether it has ended. A stop may be several tokens long."""
    if ended := [len(stop) for stop in stops if generated[-len(stop) :] == stop]:
        return generated[: -max(ended)], True
    begun = [length for stop in stops for length in range(1, len(stop)) if generated[-length:] == stop[:length]]
    return generated[: len(generated) - max(begun, default=0)], False


def stream(
    model: LanguageModel, prompt: list[int], steps: int, stops: list[list[int]], vocabulary: Vocabulary
) -> Iterator[str]:
    """What each decoding step adds to the text."""
    generated, shown, token = [], 0, prompt[-1]
    for step in range(steps):
        token = model.decode(token, len(prompt) - 1 + step)
        generated.append(token)
        sure, has_ended = answer_so_far(generated, stops)
        is_cut_off = step == steps - 1 and not has_ended
        text = vocabulary.decode(generated if is_cut_off else sure).rstrip(UNFINISHED)
        yield text[shown:]
        shown = max(shown, len(text))
        if has_ended:
            return


def generate(bundle: str, text: str, backends: str, threads: int, max_tokens: int) -> None:
    compiled = delegate.compiled_model(bundle, backends, number_of_threads=threads)
    try:
        metadata = LlmMetadata.FromString(read_section(bundle, SectionKind.LlmMetadataProto))
    except ValueError:
        raise delegate.InputError(f"{bundle}: it is not a .litertlm bundle") from None
    vocabulary, model = read_vocabulary(bundle), LanguageModel(compiled, metadata.max_num_tokens)
    prompt = prompt_tokens(text, metadata, vocabulary)
    if not 0 < len(prompt) <= model.capacity:
        raise delegate.InputError(f"the prompt has {len(prompt)} tokens, and the model takes 1 to {model.capacity}")
    stops = [ids for token in metadata.stop_tokens if (ids := vocabulary.ids(token))]

    model.prefill(prompt[: max(model.widths.values())])  # a signature's first run loads its code, and is not timed
    model.decode(prompt[0], 0)
    start = time.perf_counter()
    model.prefill(prompt[:-1])  # the first decoding step takes the last token
    prefilled, steps = time.perf_counter(), 0
    for piece in stream(model, prompt, min(max_tokens, model.capacity - len(prompt) + 1), stops, vocabulary):
        print(piece, end="", flush=True)
        steps += 1
    end = time.perf_counter()
    print(f"\n\nprefill: {len(prompt) - 1} tokens, {(len(prompt) - 1) / (prefilled - start):.1f} tokens/s")
    print(f"decode: {steps} tokens, {steps / (end - prefilled):.1f} tokens/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", help="a .litertlm file")
    parser.add_argument("prompt")
    parser.add_argument("--backend", default="CpuAcc", help="comma-separated (default: CpuAcc)")
    parser.add_argument("--threads", type=int, default=1, help="(default: 1)")
    parser.add_argument("--max-tokens", type=int, default=256, help="of the answer (default: 256)")
    arguments = parser.parse_args()
    try:
        generate(arguments.bundle, arguments.prompt, arguments.backend, arguments.threads, arguments.max_tokens)
    except delegate.DelegateError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
