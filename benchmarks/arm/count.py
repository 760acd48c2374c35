"""Count the aarch64 instructions of one invoke, for CpuAcc and XNNPACK, and estimate their cycles. Nothing is timed.

    python benchmarks/arm/count.py trace ENV CORE FOLDER MODEL.tflite ...   record one invoke of each, under qemu
    python benchmarks/arm/count.py show FOLDER [--kernels] [--match TEXT]   print the counts and the estimates

MODEL.tflite:SIGNATURE takes that signature, such as a language model's `decode`, at position 512. With --fast-math,
CpuAcc has `enable-fast-math`, and XNNPACK stays as it is.

ENV is a folder from `make_environment`, and CORE one of its cores. It needs NumPy, gcc for trace_plugin.c,
Debian's llvm-22, and aarch64-linux-gnu-nm for the names of XNNPACK's kernels.

The counts are exact. The cycles are llvm-mca's for evenly spaced windows of the path that really ran: "simulated" has
dependencies and latencies, and "pipes" is only the bound from the busiest pipeline. Neither knows of caches or of
mispredicted branches. The misses are those of two LRU caches without a prefetcher, in a second invoke.
"""

import argparse
import collections
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
# LLVM's model, the uops that it may dispatch in a cycle, instructions decoded in a cycle, and KiB of L1 and L2.
# LLVM has no model of the A76, so its twin, the N1, stands in. Its A72 is an A57, and its A53 is too coarse to use.
CORES = {
    "cortex-a53": (None, 2, 2, 32, 512),
    "cortex-a72": ("cortex-a72", 5, 3, 32, 1024),
    "cortex-a76": ("neoverse-n1", 8, 4, 64, 512),
    "neoverse-n1": ("neoverse-n1", 8, 4, 64, 1024),
    "max": ("neoverse-v1", 15, 8, 64, 1024),
}
ENGINES = ("xnnpack", "ours")
INPUT_RANGES = {"float32": (-1, 1), "int8": (-127, 127), "uint8": (0, 255), "int16": (-127, 127)}
POSITION = 512  # for a signature's other integers. Without a signature they are 0 or 1, since they may be indices
MARK, WARM, BEGIN, END = 0x7ACE, 0, 1, 2  # as in trace_plugin.c
WINDOWS, WINDOW = 96, 1500
CLASSES = ("multiply", "load/store", "other vector", "scalar")
MULTIPLY = re.compile(r"(f(n?ml[as]|mul|n?madd|n?msub)|[su](dot|mmla|ml[as]l2?|mull2?)|ml[as]|mul|sqr?dmulh)$")
UNMODELLED = re.compile(r"(bl|svc|mrs|msr|dc|dmb|(ld|st)[a-z]*x[rp]|cas|swp|ldadd|paci|auti|bti|hint)[a-z]*\b")


def prepared_invoke(interpreter, signature):
    """Fills the inputs, and returns a function that runs the model without copying them again."""
    rng = np.random.default_rng(0)

    def values_for(detail):
        low, high = INPUT_RANGES.get(np.dtype(detail["dtype"]).name, (POSITION, POSITION) if signature else (0, 2))
        return rng.uniform(low, high, detail["shape"]).astype(detail["dtype"])

    if signature:
        runner = interpreter.get_signature_runner(signature)
        runner(**{name: values_for(detail) for name, detail in runner.get_input_details().items()})
        return functools.partial(interpreter._interpreter.Invoke, runner._subgraph_index)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], values_for(detail))
    return interpreter.invoke


def guest(folder, fast_math, *models):
    """The part that runs under qemu."""
    import ctypes

    from ai_edge_litert.interpreter import Interpreter

    import delegate

    seek = ctypes.CDLL(None).lseek
    for path, _, signature in (model.partition(":") for model in models):
        for engine in ENGINES:
            ours = [delegate.Delegate(enable_fast_math=fast_math)] if engine == "ours" else []
            interpreter = Interpreter(path, experimental_delegates=ours, num_threads=1)
            invoke = prepared_invoke(interpreter, signature)
            seek(MARK, WARM, 0)
            invoke()  # it fills the caches, and does whatever a first run must
            seek(MARK, BEGIN, 0)
            invoke()
            seek(MARK, END, 0)
            name = Path(folder, f"{Path(path).stem}.{engine}")
            Path(folder, "0.trace").rename(f"{name}.trace")
            Path(f"{name}.maps").write_text(Path("/proc/self/maps").read_text())
            print(name, flush=True)


def trace(env, core, folder, models, fast_math):
    plugin = env.resolve() / "trace_plugin.so"
    if not plugin.exists():
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-o", plugin, HERE / "trace_plugin.c"], check=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "core").write_text(core)
    settings = {"QEMU_CPU": core, "QEMU_PLUGIN": "{},folder={},l1={},l2={}".format(plugin, folder, *CORES[core][3:])}
    command = [env / "python", __file__, "guest", folder, str(fast_math).lower(), *models]
    subprocess.run(command, env=os.environ | settings, check=True)


def disassembled(words):
    text = "".join(" ".join(hex(byte) for byte in int(word).to_bytes(4, "little")) + "\n" for word in words)
    command = ["llvm-mc-22", "--disassemble", "-triple=aarch64", "-mattr=+all"]
    lines = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout.splitlines()
    lines = [re.sub(r"\s+", " ", x.split("//")[0]).strip() for x in lines if re.match(r"\t[a-z]", x)]
    return dict(zip(words, lines, strict=True))


def class_of(line):
    name = line.split()[0]
    if name.startswith(("ld", "st", "prf")):
        return 1
    if not re.search(r"\b[vqdshb]\d+\b", line):
        return 3
    return 0 if MULTIPLY.match(name) else 2


def for_mca(line):
    """mca takes a call for 100 cycles, and in some models a pointer's increment waits for the load, as it does not."""
    if UNMODELLED.match(line):
        return "nop"
    if found := re.fullmatch(r"(.*\[(x\d+)\]), (#-?\d+|x\d+)", line):
        return f"{found[1]}\nadd {found[2]}, {found[2]}, {found[3]}"
    return line


def cycles_per_instruction(windows, core):
    cpu, dispatch, decode, *_ = CORES[core]
    text = "".join("# LLVM-MCA-BEGIN\n" + "\n".join(map(for_mca, lines)) + "\n# LLVM-MCA-END\n" for lines in windows)
    command = [
        "llvm-mca-22",
        "-mtriple=aarch64",
        f"-mcpu={cpu}",
        f"-dispatch={dispatch}",
        "-iterations=1",
        "-instruction-info=false",
        "-resource-pressure=false",
        "-skip-unsupported-instructions=any",
    ]
    report = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    lengths = np.array([len(lines) for lines in windows])
    figures = (
        np.float64(re.findall(rf"{label}:\s+([\d.]+)", report)) for label in ("Total Cycles", "Block RThroughput")
    )
    return [np.maximum(each / lengths, 1 / decode) for each in figures]


@functools.cache
def functions_in(library):
    """Their addresses in order, and their rows of `nm`."""
    listing = subprocess.run(["aarch64-linux-gnu-nm", "-nS", library], capture_output=True, text=True).stdout
    rows = [x for x in map(str.split, listing.splitlines()) if len(x) == 4 and x[2] in "tTwW"]
    return np.array([int(x[0], 16) for x in rows]), rows


def symbols_of(maps):
    start, path = re.search(r"^(\w+)-\w+ \S+ 00000000 .* (\S*libpywrap_litert_common.so)$", maps, re.M).groups()
    starts, rows = functions_in(path)

    def name(address):
        row = rows[np.searchsorted(starts, address - int(start, 16), "right") - 1]
        return row[3] if 0 <= address - int(start, 16) - int(row[0], 16) < int(row[1], 16) else "other"

    return name


def load(path):
    head = np.fromfile(path, np.uint64, 4).tolist()
    data = np.fromfile(path, np.uint32, offset=32)
    table, order, blocks, at = data[: head[0]].tolist(), data[head[0] :], [], 0
    while at < len(table):
        blocks.append((table[at] | table[at + 1] << 32, table[at + 3 : at + 3 + table[at + 2]]))
        at += 3 + table[at + 2]
    counts = np.bincount(order, minlength=len(blocks))
    text = disassembled(
        sorted({word for (_, words), count in zip(blocks, counts, strict=True) if count for word in words})
    )
    return [(address, [text.get(word) for word in words]) for address, words in blocks], counts, order, head[2:]


def analyse(path, core):
    saved = path.with_suffix(".json")
    if saved.exists() and saved.stat().st_mtime > max(path.stat().st_mtime, Path(__file__).stat().st_mtime):
        return json.loads(saved.read_text())
    blocks, counts, order, misses = load(path)
    classes, kernels, names = [0] * 4, collections.Counter(), collections.Counter()
    name_of = symbols_of(path.with_suffix(".maps").read_text())
    for (address, lines), count in zip(blocks, counts.tolist(), strict=True):
        for line in lines if count else ():
            classes[class_of(line)] += count
            names[line.split()[0]] += count
        kernels[name_of(address)] += count * len(lines)
    result = {"total": sum(classes), "classes": classes, "misses": misses}
    result |= {"kernels": kernels.most_common(5), "mnemonics": names.most_common(12)}
    if CORES[core][0]:
        ends = np.cumsum(np.array([len(lines) for _, lines in blocks])[order])
        count = min(WINDOWS, -(-result["total"] // WINDOW))
        windows, stride = [], result["total"] / count
        for start in np.arange(count) * stride + np.random.default_rng(0).uniform(0, max(stride - WINDOW, 0), count):
            first, last = np.searchsorted(ends, [start, start + WINDOW], "right")
            windows.append([line for block in order[first : last + 1] for line in blocks[block][1]])
        simulated, pipes = cycles_per_instruction(windows, core)
        result |= {"simulated": simulated.mean() * result["total"], "pipes": pipes.mean() * result["total"]}
        result["error"] = float(np.sqrt(np.mean(np.diff(simulated) ** 2) / 2 / count) / simulated.mean())
    saved.write_text(json.dumps(result))
    return result


def show(folder, kernels, match):
    core = (folder / "core").read_text()
    print(f"{core}: thousands, as XNNPACK's / ours. A ratio is XNNPACK's over ours, so more is better for us.\n")
    columns = [
        "instructions",
        *CLASSES,
        "L1 misses",
        "L2 misses",
        "simulated cycles",
        "ratio: instructions",
        "simulated",
        "pipes",
    ]
    print("| model |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    notes, gains = [], []
    for path in sorted(x for x in folder.glob("*.ours.trace") if match in x.name):
        model = path.name.split(".")[0]
        a, b = (analyse(folder / f"{model}.{engine}.trace", core) for engine in ENGINES)
        pairs = zip(*([x["total"], *x["classes"], *x["misses"], x.get("simulated", 0)] for x in (a, b)), strict=True)
        ratios = [f"{a[key] / b[key]:.2f}" if key in a else "-" for key in ("total", "simulated", "pipes")]
        if "error" in a:
            gains.append(a["simulated"] / b["simulated"])
            ratios[1] += f" ±{np.hypot(a['error'], b['error']):.0%}"
        print(
            "|", " | ".join([model, *(f"{x / 1e3:,.0f} / {y / 1e3:,.0f}" for x, y in pairs), *ratios]), "|", flush=True
        )
        for label, x, key in ("XNNPACK's kernels", a, "kernels"), ("XNNPACK", a, "mnemonics"), ("ours", b, "mnemonics"):
            notes.append(
                f"- {model}, {label}: "
                + ", ".join(f"{k[:90]} {n / x['total']:.0%}" for k, n in x[key] if n > x["total"] / 60)
            )
    if kernels:
        print("", *notes, sep="\n")
    mean, worst = (np.exp(np.log(gains).mean()), min(gains)) if gains else (0, 0)
    print(f"{core}: simulated, geometric mean {mean:.2f}x, worst {worst:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["guest"]:
        sys.exit(guest(*sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("trace")
    command.set_defaults(function=trace)
    command.add_argument("env", type=Path)
    command.add_argument("core", choices=CORES)
    command.add_argument("folder", type=Path)
    command.add_argument("models", nargs="+")
    command.add_argument("--fast-math", action="store_true")
    command = commands.add_parser("show")
    command.set_defaults(function=show)
    command.add_argument("folder", type=Path)
    command.add_argument("--kernels", action="store_true")
    command.add_argument("--match", default="")
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)
