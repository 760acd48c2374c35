from native.building import make, need

ARM, X86 = 183, 62  # as an ELF header numbers them


def architecture(path):
    return path.read_bytes()[18]


def test_what_another_compiler_built_is_built_again(tmp_path):
    need("make", "aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc")
    for compiler, expected in {"aarch64-linux-gnu-gcc": ARM, "x86_64-linux-gnu-gcc": X86}.items():
        make(tmp_path, f"CC={compiler}", "CFLAGS=-O0")
        assert architecture(tmp_path / "libmultidelegate.so") == architecture(tmp_path / "example") == expected
