"""examples/generate_text.py, on a model whose next token is a weighted sum of all the tokens that it can see."""

import importlib.util
import io
import json
import re
import shlex
import string
import subprocess
import sys

import manual
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from bundles import write_bundle
from helpers import EXAMPLES, FLOAT, sandwich_model
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from delegate import InputError
from delegate.testing import Kind, Model

LETTERS = string.ascii_lowercase + "^<>"  # there are 29, a prime, so that every token bears on the sum
CAPACITY = 22
GREEDY = "--temperature", "0", "--repetition-penalty", "1"
INTEGER = Kind.of("int32")
TEMPLATE = "{% for each in messages %}^<{{ each.content }}{% endfor %}{% if add_generation_prompt %}>{% endif %}"


def subgraph(number, key, width, mask_type):
    model = Model()

    def op(name, inputs, shape, kind=FLOAT, options=None):
        result = model.op(name, inputs, kind, options)
        result.shape = shape
        return result

    inputs = {
        "tokens": model.input((1, width), INTEGER),
        "input_pos": model.input((width,), INTEGER),
        "kv_cache": model.input((CAPACITY,), FLOAT),
        "mask": model.input((1, 1, width, CAPACITY), Kind.of(mask_type)),
    }
    tokens = op("RESHAPE", [op("CAST", [inputs["tokens"]], (1, width)), model.constant([width])], (width,))
    first = op("SLICE", [inputs["input_pos"], model.constant([0]), model.constant([1])], (1,), INTEGER)
    outputs = {"kv_cache": op("DYNAMIC_UPDATE_SLICE", [inputs["kv_cache"], tokens, first], (CAPACITY,))}
    if key == "decode":
        row, size = inputs["mask"].shape, len(LETTERS)
        seen = op("CAST" if mask_type == "bool" else "EXP", [inputs["mask"]], row)
        for factor in outputs["kv_cache"], model.constant(np.arange(1, CAPACITY + 1), FLOAT):
            seen = op("MUL", [seen, factor], row, options=schema.MulOptionsT())
        total = op("SUM", [seen, model.constant([3])], (1, 1, 1), options=schema.ReducerOptionsT())
        token = op("FLOOR_MOD", [total, model.constant(size, FLOAT)], (1, 1, 1))
        distance = op("SQUARED_DIFFERENCE", [token, model.constant(np.arange(size), FLOAT)], (1, 1, size))
        outputs["logits"] = op("NEG", [distance], (1, 1, size))
    model.outputs = list(outputs.values())
    maps = ([schema.TensorMapT(name, tensor.index) for name, tensor in side.items()] for side in (inputs, outputs))
    return model, schema.SignatureDefT(*maps, key, number)


def language_model(mask_type="float32"):
    widths = {"prefill_4": 4, "prefill_8": 8, "decode": 1}
    parts = [subgraph(number, key, width, mask_type) for number, (key, width) in enumerate(widths.items())]
    models, signatures = zip(*parts, strict=True)
    return models[0].serialize(*models[1:], signatures=signatures)


def continuation(prompt):
    """All that the model says until its cache is full."""
    tokens = list(prompt)
    while len(tokens) <= CAPACITY:
        tokens.append(sum(place * token for place, token in enumerate(tokens, 1)) % len(LETTERS))
    return tokens[len(prompt) :]


def letters_after(text):
    return "".join(LETTERS[token] for token in continuation([LETTERS.index(letter) for letter in text]))


@pytest.fixture
def by_letters(tmp_path):
    vocabulary = {letter: index for index, letter in enumerate(LETTERS)}
    content = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    return tmp_path / "tokenizer.json"


@pytest.fixture
def talk(capsys):
    """For each turn: the answer, and the numbers of tokens that were prefilled and decoded."""
    spec = importlib.util.spec_from_file_location("generate_text", EXAMPLES / "generate_text.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))

    def run(*words):
        example.talk(example.parse(["--backend", "CpuRef", *GREEDY, *map(str, words)]))
        out, err = capsys.readouterr()
        counts = re.findall(r"\[prefill: (\d+) tokens, [\d.]+/s; decode: (\d+) tokens, [\d.]+/s\]", err)
        return [(answer, *map(int, each)) for answer, each in zip(out.splitlines(), counts, strict=True)]

    return run


@pytest.fixture
def generate(tmp_path, talk):
    def run(prompt, tokenizer, model=None, backend="CpuRef", max_tokens=100, **metadata):
        models = {"PREFILL_DECODE": model or language_model()}
        metadata = LlmMetadata(start_token={"token_str": "^"}, max_num_tokens=CAPACITY, **metadata)
        bundle = write_bundle(tmp_path / "model.litertlm", models, metadata, tokenizer)
        (turn,) = talk(bundle, prompt, "--backend", backend, "--max-tokens", max_tokens)
        return turn

    return run


@pytest.fixture
def plain(tmp_path, by_letters):
    """The arguments for a model that is in no bundle."""
    (tmp_path / "model.tflite").write_bytes(language_model())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return tmp_path / "model.tflite", "--tokenizer", by_letters


def test_a_conversation_keeps_its_turns_while_they_fit(talk, plain, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("ab\n\ncd\nefghijk\n"))
    first, second, third = talk(*plain, "--max-tokens", 2)
    assert first[0] == letters_after("^<ab>")[:2]
    history = f"^<ab^<{first[0]}^<cd>"
    assert second == (letters_after(history)[:2], len(history) - len("^<ab>"), 2)
    assert third[0] == letters_after(f"^<cd^<{second[0]}^<efghijk>")[:2]


def test_sampling_follows_its_seed_and_its_flags(talk, plain):
    def answer(*flags):
        return talk(*plain, "ab", *flags)[0][0]

    warm = "--temperature", 5
    assert answer(*warm, "--seed", 1) == answer(*warm, "--seed", 1) != answer(*warm, "--seed", 2)
    assert answer(*warm, "--top-k", 1) == letters_after("^<ab>")
    penalised = answer(*warm, "--seed", 1, "--repetition-penalty", 1e6)
    assert penalised != answer(*warm, "--seed", 1)


@pytest.mark.only_on("CpuAcc")
@pytest.mark.usefixtures("plain")
def test_the_commands_of_the_manual(talk, by_letters, tmp_path, monkeypatch):
    metadata = LlmMetadata(max_num_tokens=CAPACITY, jinja_prompt_template=TEMPLATE)
    write_bundle(tmp_path / "model.litertlm", {"PREFILL_DECODE": language_model()}, metadata, by_letters)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("hello\n"))
    commands = re.findall(r"^python examples/generate_text.py (.*)", manual.read("docs/using/programs.md"), re.M)
    answers = [answer for words in commands for answer, *_ in talk(*shlex.split(words), "--backend", "CpuAcc")]
    assert answers == [letters_after("^<hello>")] * 2


def test_a_tokenizer_without_its_chat_template_is_a_warning(plain, tmp_path):
    (tmp_path / "tokenizer_config.json").unlink()
    command = [sys.executable, EXAMPLES / "generate_text.py", *plain, "ab", *GREEDY, "--backend", "CpuRef"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.startswith(f"warning: found no chat template in {tmp_path / 'tokenizer_config.json'}")


def test_the_program_prints_none_of_literts_log(plain):
    command = [sys.executable, EXAMPLES / "generate_text.py", *plain, "ab", *GREEDY, "--backend", "CpuRef"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == letters_after("^<ab>") + "\n"
    assert re.fullmatch(r"\[prefill: .*\]\n", done.stderr)


@pytest.mark.parametrize("mask_type", ["float32", "bool"])
def test_it_answers_until_the_cache_is_full(generate, by_letters, backend, mask_type):
    expected = letters_after("^<whyistheskyblue>")
    found = generate("whyistheskyblue", by_letters, language_model(mask_type), backend, jinja_prompt_template=TEMPLATE)
    assert found == (expected, 17, len(expected))


@pytest.mark.parametrize("length", [0, 3, 4, 5, 8, 9, 20, 21])
def test_a_prompt_of_any_length_is_prefilled(generate, by_letters, length):
    assert generate(LETTERS[:length], by_letters)[0] == letters_after("^" + LETTERS[:length])


def test_a_stop_ends_the_answer_and_is_not_shown(generate, by_letters):
    whole = letters_after("^hello")
    only_begun = {"token_str": whole[1:3] + whole[1]}
    assert only_begun["token_str"] not in whole
    for stop, text in (
        ({"token_str": whole[6:9]}, whole[6:9]),
        ({"token_ids": {"ids": [LETTERS.index(whole[5])]}}, whole[5]),
    ):
        end = whole.index(text)
        assert generate("hello", by_letters, stop_tokens=[only_begun, stop]) == (whole[:end], 5, end + len(text))
    assert generate("hello", by_letters, stop_tokens=[only_begun], max_tokens=3) == (whole[:3], 5, 3)


def test_an_older_bundle_has_sentencepiece_and_affixes(generate, tmp_path):
    with open(tmp_path / "tokenizer.model", "wb") as file:
        details = {"model_type": "char", "vocab_size": len(LETTERS), "add_dummy_prefix": False, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter([LETTERS[3:]]), model_writer=file, **details)
    pieces = SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    turns = {"user": {"prefix": "<", "suffix": ">"}, "model": {"prefix": "z"}}
    answer, *_ = generate("hello", tmp_path / "tokenizer.model", prompt_templates=turns)
    assert answer == pieces.decode(continuation(pieces.encode("^<hello>z")))


def test_what_it_cannot_do_is_explained(generate, by_letters):
    with pytest.raises(InputError, match="the prompt has 23 tokens, and the model takes 1 to 22"):
        generate("a" * CAPACITY, by_letters)
    with pytest.raises(InputError, match="has no tokenizer"):
        generate("a", None)
    with pytest.raises(InputError, match="needs the signatures prefill and decode"):
        generate("a", by_letters, sandwich_model().serialize())
