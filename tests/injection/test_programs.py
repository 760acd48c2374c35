"""`delegate exec` and `delegate.install` reach the models of a program that knows nothing of us."""

import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import FLOAT, add, sandwich_model
from native.building import need

import delegate
from delegate.injection import program
from delegate.testing import Model

TAKEN = "took model.tflite (3 of 3 nodes on CpuRef)"
LIBRARY = """
import numpy as np
from {host}.interpreter import Interpreter

def answer(*arguments, **keywords):
    interpreter = Interpreter(*arguments, **keywords)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ones((2, 3), np.float32))
    interpreter.invoke()
    assert interpreter.get_tensor(4).tolist() == [4] * 6
    return interpreter
"""


@pytest.fixture
def folder(tmp_path, monkeypatch, host):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "library.py").write_text(LIBRARY.format(host=host))
    for name in "model", "forked", "spawned", "started":
        (tmp_path / f"{name}.tflite").write_bytes(sandwich_model().serialize())
    return tmp_path


def run(source, *arguments, **details):
    """The status, the output and the line of ours."""
    with open("script.py", "w") as file:
        file.write(source)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **details)
    assert "Traceback" not in done.stderr, done.stderr
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("multidelegate: "))
    return done.returncode, done.stdout, line.removeprefix("multidelegate: ")


EXEC = ("-m", "delegate", "exec", "--backend", "cpuref")


@pytest.mark.parametrize("form", [["script.py"], ["-m", "script"], [sys.executable, "script.py"]])
def test_an_unchanged_program_keeps_its_arguments_input_and_status(folder, form):
    source = """
import json, sys
assert __name__ == "__main__" and "numpy" not in sys.modules
import library
ops = library.answer("model.tflite")._get_ops_details()
print(json.dumps([sys.argv[1:], input(), list(ops[-1]["inputs"])[:1] == [0]]))
sys.exit(7)
"""
    arguments = ["--backend", "two words", "--", "-m", "--help"]
    status, out, line = run(source, *EXEC, *form, *arguments, input="typed\n")
    assert (status, json.loads(out), line) == (7, [arguments, "typed", True], TAKEN)


def test_scripts_are_told_from_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mode in {"job.sh": 0o755, "tool.py": 0o755, "plain": 0o644}.items():
        (tmp_path / name).touch(mode)
    for name in "sh", "package":
        os.mkdir(name)
    assert program.command_line("./job.sh", False) == program.command_line("job.sh", False) == ["./job.sh"]
    assert program.command_line("sh", False) == ["sh"]
    for name in "tool.py", "plain", "package":
        assert program.command_line(name, False) == [sys.executable, name]
    with pytest.raises(delegate.InputError, match=r"job\.sh: it cannot be started"):
        program.run(["./job.sh"], {})


def test_a_subclass_reads_a_tensor_between_nodes(folder):
    source = """
import inspect, pickle, library

class Own(library.Interpreter):
    def __init__(self, name):
        print("opening")
        super().__init__(f"{name}.tflite")

assert "model_path" in inspect.signature(library.Interpreter).parameters
assert pickle.loads(pickle.dumps(library.Interpreter.__init__)) is library.Interpreter.__init__
library.Interpreter = Own
print(*library.answer("model").get_tensor(3))
"""
    assert run(source, *EXEC, "script.py") == (0, "opening\n2.0 2.0 2.0 2.0 2.0 2.0\n", TAKEN)


@pytest.mark.parametrize("is_imported_first", [False, True])
@pytest.mark.parametrize("own", ["delegate.py", "delegate/__init__.py"])
def test_a_program_keeps_modules_that_are_named_like_ours(folder, own, is_imported_first):
    (folder / own).parent.mkdir(exist_ok=True)
    for name in own, "xxhash.py", "platformdirs.py", "mmap.py", "json.py":
        (folder / name).write_text("MINE = True")
    imports = "import delegate, xxhash, platformdirs, mmap, json"
    (folder / "later.py").write_text(imports)
    source = f"""
{imports if is_imported_first else ""}
import library
assert library.answer("model.tflite").get_tensor(3).tolist() == [2] * 6
from later import *
assert delegate.MINE and xxhash.MINE and platformdirs.MINE and mmap.MINE and json.MINE
"""
    status, _, line = run(source, "-I", "-m", "delegate", "exec", "script.py")
    assert (status, line) == (0, TAKEN.replace("CpuRef", "CpuAcc"))


def test_a_program_starts_as_it_does_by_itself(folder):
    source = """
import os, sys
modules = sorted(name for name in sys.modules if name not in ("__future__", "atexit") and "multidelegate" not in name)
print(sys.path, sys.argv, modules, os.environ.get("LC_CTYPE"), os.open(os.devnull, os.O_RDONLY))
"""
    _, out, _ = run(source, *EXEC, "script.py", "x")
    assert out == subprocess.check_output([sys.executable, "script.py", "x"], text=True)


def test_a_model_that_we_fail_to_open_is_left_and_a_bad_one_is_the_hosts_error(folder):
    source = """
import library
library.answer("model.tflite")
for arguments in ["missing.tflite"], [None] * 20:
    try:
        library.answer(*arguments)
    except (TypeError, ValueError) as error:
        print(type(error).__name__, error.__context__)
"""
    status, out, line = run(source, *EXEC, "--option", "exclude-nodes=99", "script.py")
    assert (status, out) == (0, "ValueError None\nTypeError None\n")
    assert line.startswith("left model.tflite (")
    assert "99" in line


def test_a_python_that_lacks_what_we_need_runs_the_model_by_itself(folder):
    source = "import sys; sys.modules['xxhash'] = None; import library; library.answer('model.tflite')"
    status, _, line = run(source, *EXEC, "script.py")
    assert status == 0
    assert "cannot import multidelegate" in line


def test_of_a_shell_scripts_pythons_only_those_with_models_report(folder):
    job = f"'{sys.executable}' -c pass; '{sys.executable}' script.py; exit 3"
    assert run("import library; library.answer('model.tflite')", *EXEC, "sh", "-c", job) == (3, "", TAKEN)


@pytest.mark.parametrize("is_installed_in_code", [False, True])
def test_child_processes_have_it_too(folder, is_installed_in_code):
    source = f"""
import multiprocessing, subprocess, sys
import library
if {is_installed_in_code}:
    import delegate
    delegate.install("CpuRef")
if __name__ == "__main__":
    library.answer("model.tflite")
    for method, model in ("fork", "forked.tflite"), ("spawn", "spawned.tflite"):
        child = multiprocessing.get_context(method).Process(target=library.answer, args=[model])
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import library; library.answer('started.tflite')"], check=True)
"""
    (folder / "temporary").mkdir()
    environment = {**os.environ, "TMPDIR": str(folder / "temporary")}
    status, _, line = run(source, *(() if is_installed_in_code else EXEC), "script.py", env=environment)
    assert line == "; ".join(TAKEN.replace("model", name) for name in ("model", "forked", "spawned", "started"))
    assert (status, os.listdir("temporary")) == (0, [])


def test_the_programs_own_choices_go_first(folder):
    source = """
import delegate, library
delegate.install(["CpuRef"])
own = [delegate.Delegate("CpuRef", exclude_ops="RESHAPE")]
library.answer("model.tflite", None, own)
assert [node.backend for node in own[0].report()] == ["CpuRef", None, "CpuRef"] and len(own) == 1
kept = library.answer("forked.tflite", experimental_preserve_all_tensors=True)
assert kept.get_tensor(3).tolist() == [2] * 6
delegate.install(["CpuRef"], exclude_ops="ADD")
library.answer(model_content=open("model.tflite", "rb").read())
"""
    status, _, line = run(source, "script.py")
    shared, preserved, in_memory = line.split("; ")
    assert (status, shared) == (0, "took model.tflite (1 of 3 nodes on CpuRef)")
    assert preserved.startswith("left forked.tflite (the program preserves all its tensors")
    assert in_memory == f"took a model of {os.path.getsize('model.tflite'):,} bytes (1 of 3 nodes on CpuRef)"


def test_a_compiled_model_is_taken_beside_a_module_named_delegate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(sandwich_model().serialize())
    (tmp_path / "delegate.py").write_text("MINE = True")
    source = """
from ai_edge_litert.compiled_model import CompiledModel
CompiledModel.from_file("model.tflite")
from delegate import MINE
"""
    assert run(source, "-I", *EXEC, "script.py") == (0, "", TAKEN)


def test_compiled_models_are_taken(tmp_path, monkeypatch):
    source = """
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, Environment, TensorBuffer
content = open("model.tflite", "rb").read()
for model in CompiledModel.from_file("model.tflite"), CompiledModel.from_buffer(content, None, Environment.create()):
    outputs = model.create_output_buffers(0)
    model.run_by_index(0, [TensorBuffer.create_from_host_memory(np.full(6, 2, np.float32))], outputs)
    print(*outputs[0].read(6, np.float32))
import delegate
own = delegate.compiled_model("model.tflite", "CpuRef", exclude_ops="ADD")
print(*(node.backend for node in own.delegate.report()))
"""
    monkeypatch.chdir(tmp_path)
    model = Model()
    add(model, *[model.input((6,), FLOAT)] * 2).shape = (6,)
    (tmp_path / "model.tflite").write_bytes(model.serialize())
    _, out, line = run(source, *EXEC, "script.py")
    assert out.splitlines() == [*["4.0 4.0 4.0 4.0 4.0 4.0"] * 2, "None"]
    assert [entry.split()[0] for entry in line.split("; ")] == ["took", "took", "left"]


def test_a_sitecustomize_of_the_users_still_runs(folder):
    (folder / "own").mkdir()
    (folder / "own/sitecustomize.py").write_text("MARK = 'mine'")
    source = "import sitecustomize; print(sitecustomize.MARK)"
    _, out, line = run(source, *EXEC, "script.py", env={**os.environ, "PYTHONPATH": "own"})
    assert out == "mine\n"
    assert line.startswith("no model was taken")


def test_a_program_with_a_tflite_of_its_own_is_told_so(folder, host):
    need("cc")
    source = "int TfLiteInterpreterInvoke(void) { return 0; } int main(void) { return 0; }"
    for flags in ["-shared", "-fPIC", "-o", "engine.so"], ["-o", "native"]:
        subprocess.run(["cc", "-x", "c", "-", *flags], input=source, text=True, check=True)
    *_, line = run("import ctypes; ctypes.CDLL('./engine.so').TfLiteInterpreterInvoke()", *EXEC, "script.py")
    assert f"reaches TFLite through ctypes or C++, in {folder / 'engine.so'};" in line
    assert run("", *EXEC, "native")[2].startswith("./native reaches TFLite through C or C++")
    assert run(f"import {host}.interpreter", *EXEC, "script.py")[2].endswith(
        "no Interpreter or CompiledModel in Python"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_program_is_the_process_that_was_started(number, tmp_path):
    source = """
import os
try:
    os.wait()
except ChildProcessError:
    print(os.getpid(), flush=True)
input()
"""
    command, pipes = [sys.executable, *EXEC, sys.executable, "-c", source], {"stdin": -1, "stdout": -1, "stderr": -1}
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}, **pipes) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert (process.wait(), process.stderr.read(), os.listdir(tmp_path)) == (-number, b"", [])


def test_a_command_inherits_signals_descriptors_and_locale_as_they_were():
    probe = 'grep "^Sig[IB]" /proc/self/status; ls /proc/self/fd; echo "$0 $LC_CTYPE"'
    launcher = ["sh", "-c", 'trap "" INT HUP; unset LANG LC_ALL LC_CTYPE; exec "$@" 7</dev/null', "launcher"]
    plain, ours = (subprocess.check_output([*launcher, *x, "sh", "-c", probe]) for x in ([], [sys.executable, *EXEC]))
    assert ours == plain


@pytest.mark.parametrize("options", [{"backends": "Npu"}, {"fast": 1}])
def test_a_bad_option_is_an_error_at_once(options):
    with pytest.raises(delegate.OptionError, match="unknown"):
        delegate.install(**options)
    assert "DELEGATE_INSTALL" not in os.environ
