// Correctly rounded float32 division and square root in integer arithmetic, for devices whose own are not.

// Split a finite, nonzero magnitude into significand * 2^exponent, where the significand's highest bit is bit 23.
INLINE uint exact_unpack(const uint magnitude, int *exponent) {
    const int field = magnitude >> 23;
    const int shift = field ? 0 : clz(magnitude) - 8;
    *exponent = max(field, 1) - 150 - shift;
    return (magnitude << shift & 0x7fffff) | 0x800000;
}

// The bits of the float nearest to (whole + a little if inexact) * 2^exponent. `whole` has at least 26 bits.
INLINE uint exact_round(const uint whole, const bool inexact, const int exponent) {
    const int dropped = max(8 - (int)clz(whole), -149 - exponent);
    if (dropped > 31) return 0;
    if (exponent + dropped > 104) return 0x7f800000;
    const uint kept = whole >> dropped, rest = (whole - (kept << dropped)) | inexact, middle = 1u << (dropped - 1);
    // The leading bit of `kept` adds 1 to the exponent field, and so does a carry from rounding.
    return ((uint)(exponent + dropped + 149) << 23) + kept + (rest > middle || (rest == middle && (kept & 1)));
}

static float exact_divide(const float a, const float b) {
    const uint top = as_uint(a) & 0x7fffffff, bottom = as_uint(b) & 0x7fffffff, infinity = 0x7f800000;
    const uint sign = (as_uint(a) ^ as_uint(b)) & 0x80000000;
    if (top > infinity || bottom > infinity || (top == bottom && (top == 0 || top == infinity))) return NAN;
    if (top == infinity || bottom == 0) return as_float(sign | infinity);
    if (top == 0 || bottom == infinity) return as_float(sign);
    int top_exponent, bottom_exponent;
    const ulong dividend = (ulong)exact_unpack(top, &top_exponent) << 27;
    const uint divisor = exact_unpack(bottom, &bottom_exponent), quotient = dividend / divisor;
    const bool inexact = (ulong)quotient * divisor != dividend;
    return as_float(sign | exact_round(quotient, inexact, top_exponent - bottom_exponent - 27));
}

static float exact_sqrt(const float x) {
    const uint bits = as_uint(x);
    if (bits << 1 == 0 || bits == 0x7f800000) return x;
    if (bits > 0x7f800000) return NAN;
    int exponent;
    const ulong significand = exact_unpack(bits, &exponent);
    const int shift = 28 + (exponent & 1);  // so that the exponent that remains is even
    const ulong square = significand << shift;
    uint root = 0;
    for (uint bit = 1u << 26; bit; bit >>= 1)
        if ((ulong)(root | bit) * (root | bit) <= square) root |= bit;
    return as_float(exact_round(root, (ulong)root * root != square, (exponent - shift) / 2));
}
