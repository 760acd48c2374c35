"""What the node suite lacks, against ONNX Runtime: the ops of its own domain, and the rarer forms of the standard's."""

import numpy as np
import pytest
from onnx_text import model, run

import delegate
import delegate.onnx
from delegate.onnx.source import ROWS
from delegate.testing import Tolerance, assert_matches

onnxruntime = pytest.importorskip("onnxruntime")
RNG = np.random.default_rng(0)
TYPES = {"float32": "float", "uint8": "uint8", "int8": "int8", "int32": "int32", "int64": "int64"}


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def integers(dtype, *shape):
    """Signed ones stay within 7 bits, or ONNX Runtime's products would saturate on some CPUs."""
    return RNG.integers(*((-64, 64) if dtype == "int8" else (0, 256)), shape).astype(dtype)


def case(body, inputs, opset=21, of_largest=1e-5, **weights):
    """Every value whose name starts with `y` is an output."""
    names = dict.fromkeys(word for word in body.replace(",", " ").split() if word[0] == "y" and word.isalnum())
    declared = ", ".join(f"{TYPES[x.dtype.name]}{list(x.shape) or ''} {name}" for name, x in inputs.items())
    return (
        model(declared, body.replace("ms.", "com.microsoft."), opset, ", ".join(names), **weights),
        inputs,
        of_largest,
    )


# Scales are powers of two, so that many results lie halfway between two integers.
QUANTIZED = {"s": np.float32(2**-6), "t": np.float32(2**-2), "z": np.uint8(120), "zw": np.int8(0)}
BY_CHANNEL = {"sw": np.float32(2.0 ** -np.arange(4, 8)), "zc": np.zeros(4, np.int8)}
CASES = {
    "recurrent layers": case(
        """
        y1, y2, y3 = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, , h, h)
        y4, y5, y6 = LSTM<hidden_size=3, direction="bidirectional", clip=0.9, input_forget=1>(x, w, r, b, n, h, h, p)
        y7, y8 = GRU<hidden_size=3, direction="reverse", linear_before_reset=1>(x, wg, rg, bg, n)
        y9 = RNN<hidden_size=3, activations=["HardSigmoid"], activation_alpha=[0.3], activation_beta=[0.1]>(x, wr, rr)
        """,
        {"x": floats(3, 3, 2), "h": floats(2, 3, 3), "n": np.int32([3, 1, 0])},
        w=floats(2, 12, 2),
        r=floats(2, 12, 3),
        b=floats(2, 24),
        p=floats(2, 9),
        wg=floats(1, 9, 2),
        rg=floats(1, 9, 3),
        bg=floats(1, 18),
        wr=(1, 3, 2),
        rr=(1, 3, 3),
    ),
    "convolutions in groups, and a spectrogram": case(
        """
        y1 = ConvTranspose<group=4, strides=[2], pads=[1, 1], output_padding=[1]>(x, depthwise)
        y2 = ConvTranspose<group=2, strides=[2, 3], dilations=[2, 1], pads=[0, 3, 1, 0]>(image, grouped, bias)
        y3 = STFT(sound, step, window)
        """,
        {"x": floats(2, 4, 5), "image": floats(1, 4, 3, 4), "sound": floats(2, 30, 1)},
        depthwise=(4, 1, 3),
        grouped=(4, 3, 2, 3),
        bias=(6,),
        step=4,
        window=(10,),
    ),
    "long Fourier transforms": case(
        """
        y1 = STFT(sound, step, window)  y2 = STFT<onesided=0>(pairs, step, , odd)
        y3 = DFT<onesided=1>(sound, long)  y4 = DFT(pairs)  y5 = DFT(sound, prime)
        """,
        {"sound": floats(2, 700, 1), "pairs": floats(1, 512, 2)},
        of_largest=1e-4,  # ONNX Runtime's own error, at lengths that are no power of two
        step=160,
        window=(400,),
        odd=315,
        long=16384,
        prime=257,
    ),
    "windows over long rows": case(
        """
        y1 = MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)  y2 = AveragePool<kernel_shape=[5, 5]>(x)
        y3 = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)
        y4 = Conv<group=3, pads=[1, 0, 1, 2], strides=[1, 2], dilations=[2, 1]>(x, w, b)
        y5 = ConvTranspose<strides=[1, 40], pads=[0, 45, 0, 3], output_padding=[0, 7]>(x, v)
        """,
        {"x": floats(2, 3, 9, 37)},
        w=floats(6, 1, 3, 3),
        b=(6,),
        v=floats(3, 2, 2, 100),
    ),
    "resizing planes and bytes": case(
        """
        y1 = Resize<mode="linear">(x, , , large)  y2 = Resize<mode="linear">(x, , , small)
        y3 = Resize<mode="linear">(bytes, , , large)
        """,
        {"x": floats(2, 3, 5, 16), "bytes": integers("uint8", 2, 3, 5, 16)},
        large=[2, 3, 10, 64],
        small=[2, 3, 2, 3],
    ),
    "as the optimiser saves it, and out of order": case(
        """
        y1 = LayerNormalization(y2, b)
        y2 = ms.FusedConv<activation="Clip", activation_params=[0.0, 0.5]>(x, w, b)
        y3 = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(m, m, b)
        """,
        {"x": floats(1, 2, 3, 3), "m": floats(3, 3)},
        opset=14,
        w=(3, 2, 1, 1),
        b=floats(3) / 4,
    ),
    "boxes": case(
        "y1 = NonMaxSuppression(boxes, scores, most, overlap, least)",
        {"boxes": floats(2, 12, 4).round(), "scores": floats(2, 2, 12)},  # many have no area, or overlap by just 0.5
        most=[5],
        overlap=np.float32([0.5]),
        least=np.float32([-0.5]),
    ),
    "dequantised operands": case(
        """
        a = DequantizeLinear(x, s, z)  f = DequantizeLinear<axis=0>(w, sw, zc)  d = DequantizeLinear<axis=0>(v, sw, zc)
        c = Conv<pads=[1, 1, 1, 1]>(a, f)  y1 = QuantizeLinear(c, t, z)
        e = Conv<group=4, strides=[2, 1], pads=[1, 0, 1, 0]>(a, d)  y2 = QuantizeLinear(e, s, z)
        g = DequantizeLinear<axis=1>(m, sw, zc)  h = MatMul(a, g)  y3 = QuantizeLinear(h, t, z)
        """,
        {"x": integers("uint8", 1, 4, 5, 6)},
        w=integers("int8", 4, 4, 3, 3),
        v=integers("int8", 4, 1, 3, 3),
        m=integers("int8", 6, 4),
        **QUANTIZED | BY_CHANNEL,
    ),
    "ranges from the run": case(
        """
        q, y1, y2 = DynamicQuantizeLinear(x)
        y3 = MatMulInteger(q, m, y2, z)  y4 = ConvInteger<group=2, pads=[1, 2]>(q, w, y2, z)
        y5 = ms.DynamicQuantizeMatMul(x, k, sw, zc, sw)  y6 = ms.MatMulIntegerToFloat(q, k, y1, sw, y2, zc)
        """,
        {"x": floats(2, 4, 6)},
        m=integers("uint8", 6, 3),
        w=integers("uint8", 6, 2, 3),
        k=integers("int8", 6, 4),
        **QUANTIZED | BY_CHANNEL,
    ),
    "QLinear": case(
        """
        y1 = ms.QLinearAdd(x, s, z, x, t, z, t, z)  y2 = ms.QLinearMul(x, s, z, x, s, z, s, z)
        y3 = ms.QLinearSigmoid(x, s, z, s, z)  y4 = ms.QLinearLeakyRelu<alpha=0.25>(x, s, z, s, z)
        y5 = ms.QLinearAveragePool<kernel_shape=[2, 2]>(x, s, z, s, z)
        y6 = ms.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)
        y7 = ms.QLinearConcat<axis=1>(t, z, x, s, z, x, t, z)
        y8 = ms.QLinearSoftmax<axis=-1, opset=13>(x, s, z, fine, none)
        y9 = ms.QGemm<transB=1>(rows, s, z, m, sw, zc, bias, t, z)
        y10 = QLinearConv(x, s, z, w, sw, zc, t, z, bias)
        a = ms.DequantizeLinear(x, s, z)  y11 = ms.QuantizeLinear(a, t, z)
        """,
        {"x": integers("uint8", 1, 4, 4, 4), "rows": integers("uint8", 3, 6)},
        m=integers("int8", 4, 6),
        w=integers("int8", 4, 4, 2, 2),
        bias=np.int32([-900, 0, 5, 700]),
        **QUANTIZED | BY_CHANNEL | {"fine": np.float32(2**-8), "none": np.uint8(0)},
    ),
    **{
        f"blocks of weights at accuracy {level}": case(
            f"""
            y1 = ms.MatMulNBits<K=96, N=5, bits=4, block_size=32, accuracy_level={level}>(x, w, s)
            y2 = ms.MatMulNBits<K=96, N=5, bits=4, block_size=32, accuracy_level={level}>(x, w, s, z, , b)
            """,
            {"x": floats(2, 3, 96)},
            of_largest=limit,
            w=integers("uint8", 5, 3, 16),
            s=(5, 3),
            z=integers("uint8", 5, 2),
            b=(5,),
        )
        for level, limit in ((0, 1e-5), (4, 1e-2))  # at 4, both round the input to 8 bits, but not alike
    },
    "coded and gathered blocks of weights": case(
        """
        y1 = ms.MatMulBnb4<K=24, N=3, block_size=16, quant_type=0>(x, codes, largest)
        y2 = ms.MatMulBnb4<K=24, N=3, block_size=16, quant_type=1>(x, codes, largest)
        y3 = ms.GatherBlockQuantized<block_size=16>(packed, ids, s)
        y4 = ms.GatherBlockQuantized<block_size=16>(packed, ids, s, zp)
        y5 = ms.GatherBlockQuantized<block_size=16>(signed, ids, s)
        y6 = ms.GatherBlockQuantized<block_size=16>(unsigned, ids, s, z)
        y7 = DequantizeLinear<axis=1, block_size=16>(unsigned, s, z)
        """,
        {"x": floats(2, 24), "ids": np.array([[3, 0], [-1, 1]])},
        codes=integers("uint8", 36),
        largest=(5,),
        packed=integers("uint8", 4, 16),
        signed=(integers("int8", 4, 32) // 8).astype("int4"),
        unsigned=(integers("uint8", 4, 32) // 16).astype("uint4"),
        s=(4, 2),
        z=(integers("uint8", 4, 2) // 16).astype("uint4"),
        zp=integers("uint8", 4, 1),
    ),
    "a quantised LSTM": case(
        """
        y1, y2, y3 = ms.DynamicQuantizeLSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, , h, h, , s, z, t, zt)
        """,
        {"x": floats(3, 1, 4), "h": floats(2, 1, 3)},
        w=integers("int8", 2, 4, 12),
        r=integers("int8", 2, 3, 12),
        b=floats(2, 24),
        s=np.float32([0.01, 0.02]),
        z=np.zeros(2, np.int8),
        t=floats(2, 12) / 200 + 0.01,
        zt=np.zeros((2, 12), np.int8),
    ),
    "sequences": case(
        """
        parts = SplitToSequence<axis=1>(x, lengths)  count = SequenceLength(parts)  none = SequenceEmpty()
        doubled = Loop(count, go, none) <body = turn (int64 i, bool on, seq(float) before) => (bool more, after) {
            part = SequenceAt(parts, i)  twice = Concat<axis=0>(part, part)
            after = SequenceInsert(before, twice, zero)  more = Identity(on)
        }>
        y1 = ConcatFromSequence<axis=1>(doubled)
        rows = SplitToSequence<keepdims=0>(x)  fewer = SequenceErase(rows)  y2 = SequenceAt(fewer, last)
        negated = Neg(x)  both = SequenceConstruct(x, negated)  y3 = ConcatFromSequence<axis=-1, new_axis=1>(both)
        pairs = SplitToSequence<axis=-1>(x, two)  y4 = SequenceAt(pairs, last)
        """,
        {"x": floats(3, 5), "lengths": np.array([2, 0, 3])},
        go=True,
        zero=0,
        two=2,
        last=-1,
    ),
    "regions, and the places of maxima": case(
        """
        y1 = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5>(x, boxes, items)
        y2, y3 = MaxPool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], strides=[2, 2], ceil_mode=1>(x)
        """,
        {"x": floats(2, 3, 5, 6).round(), "boxes": np.float32([[0, 1, 11, 9], [-4, 3, 2, 4], [5, 5, 5, 5]])},
        items=[1, 0, 1],
    ),
    "encoder": case(
        """
        y1 = ms.Gelu(x)  y2 = ms.BiasGelu(x, b)  y3 = ms.FastGelu(x, b)  y4 = ms.QuickGelu(x)
        y5, "", "", y6 = ms.SkipLayerNormalization(x, y1, b, b, b)  y7 = ms.SkipSimplifiedLayerNormalization(x, y1, b)
        y8 = SimplifiedLayerNormalization(x, b)
        y9 = ms.Attention<num_heads=2>(x, w, wide, lengths)
        y10 = ms.MultiHeadAttention<num_heads=2>(x, y1, y2, wide, mask)
        y11 = ms.FusedMatMul<alpha=0.5, transB=1>(x, y1)
        y12, y13 = ms.EmbedLayerNormalization(mask, mask, table, table, table, b, b, , mask)
        """,
        {"x": floats(2, 3, 8), "lengths": np.int32([3, 2]), "mask": np.int32([[1, 1, 1], [1, 0, 1]])},
        b=(8,),
        w=floats(8, 24),
        wide=(24,),
        table=(3, 8),
    ),
    **{
        f"decoder with {rows} new rows": case(
            """
            y1, y2, y3 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=2>(
                q, k, k, past, past, last, total, cos, sin)
            y4 = ms.RotaryEmbedding<interleaved=1>(q, places, cos, sin)
            """,
            {"q": floats(1, rows, 64), "k": floats(1, rows, 32), "past": floats(1, 2, 4 - rows, 16)}
            | {"last": np.int32([3]), "total": np.array(4, np.int32), "places": np.arange(4 - rows, 4)[None]},
            cos=floats(6, 8),
            sin=floats(6, 8),
        )
        for rows in (1, 4)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_agreement(name, backend):
    proto, inputs, of_largest = CASES[name]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    results = delegate.load(delegate.onnx.load(proto), [backend]).run(inputs)
    for (output, actual), wanted in zip(results.items(), expected, strict=True):
        assert_matches(actual, wanted, Tolerance(of_largest=of_largest), output)


def test_dequantised_operands_reach_the_integer_kernels():
    network = delegate.load(delegate.onnx.load(CASES["dequantised operands"][0]), "CpuRef")
    products = [node for node in network.stages[0].nodes if "Conv" in node.op.name or "MatMul" in node.op.name]
    assert [node.output.dtype for node in products] == ["int32"] * 3


def test_the_phase_of_a_negative_mean_is_pi(backend):
    """By the formula that PyTorch exports for atan2, which needs an imaginary part above 0 for that."""
    x = -np.ones((1, 8, 1), np.float32)
    real, imaginary = run(model("float[1, 8, 1] x", "y = STFT(x, n, , n)", n=8), backend, x=x)["y"][0, 0, 0]
    assert (real, 0 < imaginary < 1e-12) == (-8, True)


def test_each_op_of_its_domain_has_a_case():
    used = {f"{node.domain}.{node.op_type}" for proto, _, _ in CASES.values() for node in proto.graph.node}
    assert used >= {op for op in ROWS if "." in op}


@pytest.mark.parametrize("length", [600, 315])
def test_a_long_inverse_transform_restores_the_signal(backend, length):
    x = floats(2, length, 1)
    body = "s = DFT<onesided=1>(x)  y = DFT<onesided=1, inverse=1>(s, n)"
    np.testing.assert_allclose(run(model(f"float{list(x.shape)} x", body, n=length), backend, x=x)["y"], x, atol=1e-5)
