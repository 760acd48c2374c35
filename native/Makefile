# `make` builds the library and the example for this machine, and `make CC=aarch64-linux-gnu-gcc` for a 64-bit Arm one.
OUT ?= build
CFLAGS ?= -O2 -Wall -Wextra -Wno-missing-field-initializers
WHOLE_MODELS := xxh64.c system.c network.c team.c executable.c formulas.c variant.c version_2.c tensors.c partition.c model.c
DELEGATE := model_file.c fingerprint.c python.c hand_back.c variables.c branches.c delegate.c delegate_node.c accelerator.c calls.c arrays.c

# Each takes seconds, and is always built again: one that is up to date may be for another compiler or architecture.
.PHONY: all $(OUT)/libmultidelegate.so $(OUT)/example

all: $(OUT)/libmultidelegate.so $(OUT)/example

$(OUT)/libmultidelegate.so:
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) -shared -Wl,-z,nodelete -fPIC -fvisibility=hidden -o $@ $(WHOLE_MODELS) $(DELEGATE) -pthread -ldl -lm

$(OUT)/example:
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ example.c $(WHOLE_MODELS) -pthread -lm
