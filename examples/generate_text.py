"""Talks with a language model. Without a prompt, each line of standard input is a turn of one conversation.

    pip install ".[text]"
    python examples/generate_text.py model.litertlm
    python examples/generate_text.py model.tflite "Why is the sky blue?" --tokenizer folder/tokenizer.json

A bundle has its own tokenizer, chat template and stop tokens. For a plain model, the last two are read from
tokenizer_config.json and chat_template.jinja beside the tokenizer. Without a template, the model continues your text.
"""

import argparse
import contextlib
import io
import itertools
import json
import operator
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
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
UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what a character decodes to until all its tokens have arrived


class Vocabulary(NamedTuple):
    """A tokenizer, as two functions between text and token ids."""

    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]

    def ids(self, token: Any) -> list[int]:
        """The ids of a special token, which the metadata gives either as ids or as text."""
        return list(token.token_ids.ids) or self.encode(token.token_str)


def read_section(bundle: str, kind: int) -> bytes:
    """The bundle's first section of this kind, or no bytes if there is none."""
    sections = read_litertlm_header(bundle, io.StringIO()).SectionMetadata()
    for section in map(sections.Objects, range(sections.ObjectsLength())):
        if section.DataType() == kind:
            with open(bundle, "rb") as file:
                file.seek(section.BeginOffset())
                return file.read(section.EndOffset() - section.BeginOffset())
    return b""


def from_hugging_face(content: bytes) -> Vocabulary:
    """Load the contents of a tokenizer.json."""
    tokenizer = Tokenizer.from_str(content.decode("utf-8-sig"))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
        tokenizer = tokenizer.compile()
    return Vocabulary(lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.decode)


def from_sentencepiece(content: bytes) -> Vocabulary:
    """Load the contents of a SentencePiece model."""
    processor = SentencePieceProcessor(model_proto=content)
    return Vocabulary(processor.encode, processor.decode)


def read_bundle(bundle: str) -> tuple[Vocabulary, Any]:
    """Read the vocabulary and the LlmMetadata from a .litertlm bundle."""
    try:
        metadata = LlmMetadata.FromString(read_section(bundle, SectionKind.LlmMetadataProto))
    except ValueError:
        raise delegate.InputError(f"{bundle}: it is not a .litertlm bundle, so give --tokenizer") from None
    if packed := read_section(bundle, SectionKind.HF_Tokenizer_Zlib):
        return from_hugging_face(zlib.decompress(packed[8:])), metadata  # the first 8 bytes are the unpacked size
    if pieces := read_section(bundle, SectionKind.SP_Tokenizer):
        return from_sentencepiece(pieces), metadata
    raise delegate.InputError(f"{bundle}: the bundle has no tokenizer, so give --tokenizer")


def read_tokenizer(path: Path) -> tuple[Vocabulary, Any]:
    """Read the vocabulary and an LlmMetadata from the files that Hugging Face's `save_pretrained` writes."""
    path = path / "tokenizer.json" if path.is_dir() else path
    settings, template = path.with_name("tokenizer_config.json"), path.with_name("chat_template.jinja")
    try:
        vocabulary = (from_hugging_face if path.suffix == ".json" else from_sentencepiece)(path.read_bytes())
        config = json.loads(settings.read_bytes()) if settings.exists() else {}
        text = template.read_text("utf-8-sig") if template.exists() else config.get("chat_template")
        start, end = (config.get(key) or "" for key in ("bos_token", "eos_token"))
        start, end = (token["content"] if isinstance(token, dict) else token for token in (start, end))
        metadata = LlmMetadata(jinja_prompt_template=text, stop_tokens=[{"token_str": end}])
    except Exception as error:  # `tokenizers` raises nothing more specific
        raise delegate.InputError(f"{path}: the tokenizer or its settings cannot be read: {error}") from None
    if not text:
        lack = f"found no chat template in {settings} or {template.name}"
        print(f"warning: {lack}, so the model continues your text instead of answering", file=sys.stderr)
    if config.get("add_bos_token") or "bos_token" in (text or ""):
        metadata.start_token.token_str = start
    return vocabulary, metadata


def prompt_tokens(messages: list[dict[str, str]], metadata: Any, vocabulary: Vocabulary) -> list[int]:
    """Tokenize the conversation so far and the opening of the model's reply, with exactly one start token."""
    if metadata.jinja_prompt_template:
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        end = next((token.token_str for token in metadata.stop_tokens), "")
        template = jinja.from_string(metadata.jinja_prompt_template)
        text = template.render(messages=messages, add_generation_prompt=True, eos_token=end)
    else:
        turns = {"user": metadata.prompt_templates.user, "assistant": metadata.prompt_templates.model}
        text = "".join(turns[x["role"]].prefix + x["content"] + turns[x["role"]].suffix for x in messages)
        text += turns["assistant"].prefix
    tokens, start = vocabulary.encode(text), vocabulary.ids(metadata.start_token)
    return tokens if tokens[: len(start)] == start else start + tokens


class LanguageModel:
    """Runs the signatures of a CompiledModel over one KV cache."""

    def __init__(self, model: Any, max_tokens: int) -> None:
        """`max_tokens` is the length of the KV cache. It is used only if the model has no mask to read that from."""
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

    def prefill(self, tokens: list[int], position: int) -> None:
        """Puts the tokens from `position` on in the cache. Later steps overwrite the padding of the last chunk."""
        while position < len(tokens):
            room, left = self.capacity - position, len(tokens) - position
            fitting = sorted((width, key) for key, width in self.widths.items() if width <= room) or [(1, DECODE)]
            width, key = next((each for each in fitting if each[0] >= left), fitting[-1])
            chunk = tokens[position : position + width]
            self.run(key, chunk + [0] * (width - len(chunk)), position)
            position += width

    def decode(self, token: int, position: int) -> np.ndarray:
        """Run one decoding step, and return the logits of the next token."""
        self.run(DECODE, [token], position)
        return self.outputs[DECODE]["logits"].read(self.vocabulary_size, np.float32)

    def run(self, key: str, tokens: list[int], first: int) -> None:
        """Run the signature `key` on tokens that start at position `first`."""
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


class Sampler(NamedTuple):
    """Chooses each next token from the logits."""

    temperature: float
    top_k: int
    repetition_penalty: float
    random: np.random.Generator

    def choose(self, logits: np.ndarray, said: list[int]) -> int:
        """Sample a token. Those already in the answer are penalised, since a small model would repeat them forever."""
        logits, seen = logits.astype(np.float64), np.array(said, int)
        logits[seen] *= np.where(logits[seen] > 0, 1 / self.repetition_penalty, self.repetition_penalty)
        if not self.temperature:
            return int(logits.argmax())
        best = np.argpartition(-logits, min(self.top_k, len(logits)) - 1)[: self.top_k]
        weights = np.exp((logits[best] - logits.max()) / self.temperature)
        return int(self.random.choice(best, p=weights / weights.sum()))


class Conversation:
    """The messages so far, and the tokens that the KV cache holds for them."""

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary, metadata: Any, sampler: Sampler) -> None:
        self.model, self.vocabulary, self.metadata, self.sampler = model, vocabulary, metadata, sampler
        self.stops = [ids for token in metadata.stop_tokens if (ids := vocabulary.ids(token))]
        self.messages: list[dict[str, str]] = []
        self.cached: list[int] = []
        """The tokens that are in the model's cache."""

    def answer(self, text: str, max_tokens: int) -> None:
        """Prints the answer as it comes, and its speed on standard error."""
        prompt = self.add_turn(text, max_tokens)
        kept = sum(itertools.takewhile(bool, map(operator.eq, self.cached, prompt[:-1])))  # the common prefix
        start = time.perf_counter()
        self.model.prefill(prompt[:-1], kept)  # the first decoding step takes the last token
        self.cached, prefilled, pieces = prompt[:-1], time.perf_counter(), []
        for piece in self.stream(prompt[-1], min(max_tokens, self.model.capacity - len(self.cached))):
            print(piece, end="", flush=True)
            pieces.append(piece)
        self.messages.append({"role": "assistant", "content": "".join(pieces)})
        print(flush=True)
        phases = {
            "prefill": (len(prompt) - 1 - kept, prefilled - start),
            "decode": (len(pieces), time.perf_counter() - prefilled),
        }
        speeds = (f"{name}: {count} tokens, {count / seconds:.1f}/s" for name, (count, seconds) in phases.items())
        print(f"[{'; '.join(speeds)}]", file=sys.stderr)

    def add_turn(self, text: str, max_tokens: int) -> list[int]:
        """Add the user's message, and return the prompt. Drops the oldest turns if the answer would lack room."""
        self.messages.append({"role": "user", "content": text})
        capacity = self.model.capacity
        prompt = prompt_tokens(self.messages, self.metadata, self.vocabulary)
        while len(self.messages) > 1 and len(prompt) > capacity - min(max_tokens, capacity // 4):
            del self.messages[:2]
            prompt = prompt_tokens(self.messages, self.metadata, self.vocabulary)
        if not 0 < len(prompt) <= capacity:
            raise delegate.InputError(f"the prompt has {len(prompt)} tokens, and the model takes 1 to {capacity}")
        return prompt

    def stream(self, token: int, steps: int) -> Iterator[str]:
        """Decode up to `steps` tokens, and yield the text that each one adds."""
        generated, shown = [], 0
        for step in range(steps):
            logits = self.model.decode(token, len(self.cached))
            self.cached.append(token)
            generated.append(token := self.sampler.choose(logits, generated))
            sure, has_ended = answer_so_far(generated, self.stops)
            is_cut_off = step == steps - 1 and not has_ended
            text = self.vocabulary.decode(generated if is_cut_off else sure).rstrip(UNFINISHED)
            yield text[shown:]
            shown = max(shown, len(text))
            if has_ended:
                return


def lines_typed() -> Iterator[str]:
    """The non-empty lines of standard input."""
    with contextlib.suppress(EOFError):
        while True:
            print("> " * sys.stdin.isatty(), end="", flush=True)
            if line := input().strip():
                yield line


def talk(arguments: argparse.Namespace) -> None:
    """Load the model, and answer the prompt or each line that is typed."""
    compiled = delegate.compiled_model(arguments.model, arguments.backend, number_of_threads=arguments.threads)
    vocabulary, metadata = read_tokenizer(arguments.tokenizer) if arguments.tokenizer else read_bundle(arguments.model)
    model = LanguageModel(compiled, metadata.max_num_tokens or arguments.cache_length)
    for key, width in {**model.widths, DECODE: 1}.items():  # warm up, so that loading the code is not timed
        model.run(key, [0] * width, 0)
    random = np.random.default_rng(arguments.seed)
    sampler = Sampler(arguments.temperature, arguments.top_k, arguments.repetition_penalty, random)
    conversation = Conversation(model, vocabulary, metadata, sampler)
    for text in lines_typed() if arguments.prompt is None else [arguments.prompt]:
        conversation.answer(text, arguments.max_tokens)


def parse(words: list[str]) -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a .litertlm or a .tflite file")
    parser.add_argument("prompt", nargs="?")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json or its folder, or SentencePiece's .model")
    parser.add_argument("--temperature", type=float, default=0.5, help="0 takes the likeliest token (default: 0.5)")
    parser.add_argument("--top-k", type=int, default=40, help="how many tokens to choose among (default: 40)")
    parser.add_argument("--repetition-penalty", type=float, default=1.1, help="1 turns it off (default: 1.1)")
    parser.add_argument("--seed", type=int, help="makes the answers repeatable")
    parser.add_argument("--max-tokens", type=int, default=256, help="the longest answer (default: 256)")
    parser.add_argument("--cache-length", type=int, default=1024, help="if the file does not tell (default: 1024)")
    parser.add_argument("--backend", default="CpuAcc", help="comma-separated (default: CpuAcc)")
    parser.add_argument("--threads", type=int, default=1, help="(default: 1)")
    parser.add_argument("--verbose", action="store_true", help="show LiteRT's log")
    arguments = parser.parse_intermixed_args(words)
    if min(arguments.temperature, arguments.seed or 0) < 0 or min(arguments.top_k, arguments.repetition_penalty) < 1:
        parser.error("--temperature and --seed must be 0 or more, and --top-k and --repetition-penalty 1 or more")
    return arguments


def main() -> None:
    """Run the program, and report errors without a traceback."""
    arguments = parse(sys.argv[1:])
    if not arguments.verbose:  # LiteRT logs straight to descriptor 2, so Python's messages move to a copy of it
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        talk(arguments)
    except delegate.DelegateError as error:
        sys.exit(f"error: {error}" + "; --verbose shows that log" * ("its log" in str(error)))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
