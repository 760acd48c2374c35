"""The recipe of docs/deploying/containers.md without Docker, and the installed header."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import DIGITS, EXAMPLES, feed, sandwich_model
from native.building import NATIVE, need

import delegate
from delegate import tools
from delegate.testing import open_interpreter

pytestmark = pytest.mark.only_on("CpuAcc")

DOCKERFILE = (EXAMPLES / "container/Dockerfile").read_text()
# The user changes after the imports, since this Python may lie in root's home.
SECOND_STAGE = """
import json, os, sys, ai_edge_litert.interpreter
sys.modules["delegate"] = None
if os.getuid() == 0:
    os.setuid(65534)
exec(open("serve.py", encoding="utf-8").read())
"""


@pytest.fixture(scope="module")
def image():
    """The folder /app, as the first stage leaves it, but for a target that every CPU of this architecture has."""
    target = {"x86_64": "sse2", "aarch64": "neon"}[platform.machine()]
    with tempfile.TemporaryDirectory() as folder:  # other users cannot enter pytest's own
        for file in DIGITS, EXAMPLES / "container/serve.py":
            shutil.copy(file, folder)
        environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        for command in [*re.findall(r"^RUN (?!pip)(.*)", DOCKERFILE, re.MULTILINE), "chmod a-w ."]:
            subprocess.run(command.replace("avx2", target), shell=True, check=True, cwd=folder, env=environment)
        yield Path(folder)


def serve(folder, *batches):
    lines = "".join(json.dumps(batch.tolist()) + "\n" for batch in batches)
    details = {"cwd": folder, "env": {"HOME": str(folder)}, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-c", SECOND_STAGE], input=lines, **details)


def test_the_container_takes_the_batches_in_its_range(image):
    batches = [np.random.default_rng(n).integers(-128, 128, (n, 8, 8, 1), np.int8) for n in (1, 16, 7)]
    reference = open_interpreter(DIGITS.read_bytes())
    expected = [str(feed(reference, [batch])[0].argmax(axis=1).tolist()) for batch in batches]
    done = serve(image, *batches)
    assert done.stdout.splitlines() == ["ready", *expected]
    assert tools.describe(image / "digits.mdc").options == {"disable-tflite-runtime-fallback": "true"}


@pytest.mark.parametrize(("name", "cause"), [("digits.mdc", "damaged"), (DIGITS.name, "compiled for another model")])
def test_the_container_fails_at_its_start(image, name, cause):
    kept = (image / name).read_bytes()
    (image / name).write_bytes(sandwich_model().serialize())
    done = serve(image)
    (image / name).write_bytes(kept)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_program_builds_against_the_installed_package_and_sees_the_names_of_run(tmp_path):
    need("cc")
    tools.compile(DIGITS, tmp_path / "file")
    shutil.copy(NATIVE / "example.c", tmp_path)
    (tmp_path / "input").write_bytes(bytes(64))
    subprocess.run(
        ["cc", "example.c", f"-I{delegate.include_path()}", delegate.library_path()], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output(["./a.out", "file", "input"], cwd=tmp_path, text=True)
    (output,) = tools.run(DIGITS).outputs
    assert printed.startswith(f"{output.name}: 10 bytes")
