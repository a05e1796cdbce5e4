#include "grouping/keys.hpp"

#include "access/stream.hpp"

namespace phi {
namespace {

// The key of zero, in the dtypes that have a sign.
constexpr Key kZero = Key{1} << 63;

struct BoolKeys {
  using Element = uint8_t;
  static Key key(Element value) { return value != 0; }
  static Element element(Key key) { return key; }
};

template <class T>
struct IntegerKeys {
  using Element = T;
  static constexpr Key kBias = std::is_signed_v<T> ? kZero : 0;
  static Key key(Element value) { return static_cast<Key>(value) ^ kBias; }
  static Element element(Key key) { return key ^ kBias; }
};

// The magnitude is added to the key of zero, or taken from it. Only bits are read, so subnormals
// stay apart whatever the floating-point mode.
template <class T, int MantissaBits>
struct FloatKeys {
  using Element = T;
  static constexpr int kSignBit = 8 * sizeof(T) - 1;
  static constexpr Key kSign = Key{1} << kSignBit, kInfinity = kSign - (Key{1} << MantissaBits);
  static constexpr Key kNan = kInfinity | Key{1} << (MantissaBits - 1);

  static Key key(Element value) {
    const Key magnitude = value & (kSign - 1), negative = -Key{value >> kSignBit != 0};
    return kZero + (magnitude > kInfinity ? kNan : (magnitude ^ negative) - negative);
  }
  static Element element(Key key) { return key < kZero ? kSign | (kZero - key) : key - kZero; }
};

template <class Body>
void with_keys_of(DType dtype, Body body) {
  require(dtype.kind != Kind::kComplex, "complex numbers have no order.");
  if (dtype.kind == Kind::kBool) return body(BoolKeys{});
  if (dtype.kind == Kind::kBfloat) return body(FloatKeys<uint16_t, 7>{});
  with_size(dtype.size, [&](auto size) {
    using Word = Bits<size>;
    if (dtype.kind == Kind::kUnsigned) return body(IntegerKeys<Word>{});
    if (dtype.kind == Kind::kSigned) return body(IntegerKeys<std::make_signed_t<Word>>{});
    if constexpr (size > 1) body(FloatKeys<Word, size == 2 ? 10 : size == 4 ? 23 : 52>{});
  });
}

template <class Keys>
void encode(const char* from, int64_t stride, int64_t n, Key* __restrict to) {
  using Element = typename Keys::Element;
  constexpr int64_t kSize = sizeof(Element);
  if (stride == kSize) {
    prefetch_next_page(from, n * kSize);
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) to[i] = Keys::key(load<Element>(from + i * kSize));
  } else {
    for (int64_t i = 0; i < n; ++i) to[i] = Keys::key(load<Element>(from + i * stride));
  }
}

template <class Keys>
void decode(const Key* from, int64_t n, char* __restrict to, int64_t stride) {
  for (int64_t i = 0; i < n; ++i) store(to + i * stride, Keys::element(from[i]));
}

}  // namespace

void to_keys(DType dtype, const char* from, int64_t stride, int64_t n, Key* to) {
  with_keys_of(dtype, [=](auto keys) { encode<decltype(keys)>(from, stride, n, to); });
}

void from_keys(DType dtype, const Key* from, int64_t n, char* to, int64_t stride) {
  with_keys_of(dtype, [=](auto keys) { decode<decltype(keys)>(from, n, to, stride); });
}

std::vector<Key> shared_keys(DType dtype) {
  if (dtype.kind == Kind::kSigned || dtype.kind == Kind::kUnsigned) return {};
  const int64_t all_bits = -1;  // True, or a NaN.
  const Key largest = key_of(dtype, reinterpret_cast<const char*>(&all_bits));
  return dtype.kind == Kind::kBool ? std::vector{largest} : std::vector{kZero, largest};
}

void Bounds::add(const Key* keys, int64_t n) {
  // Most batches lie within the bounds so far. This test for it is one that any CPU can vectorise:
  // a key outside them sets the top bit of a difference, if they are under 2^63 apart.
  Key outside = (high - low) | (low > high ? kZero : 0), bits = any_bits;
#pragma GCC unroll 4
  for (int64_t i = 0; i < n; ++i) {
    outside |= (keys[i] - low) | (high - keys[i]);
    bits |= keys[i];
  }
  any_bits = bits;
  if (outside < kZero) return;
  Key least = low, most = high;
  for (int64_t i = 0; i < n; ++i) {
    least = std::min(least, keys[i]);
    most = std::max(most, keys[i]);
  }
  low = least;
  high = most;
}

void Bounds::add(const Bounds& other) {
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  any_bits |= other.any_bits;
}

}  // namespace phi
