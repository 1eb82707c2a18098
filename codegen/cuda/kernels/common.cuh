// What all kernels share.
//
// A kernel is a template over `S`, a constexpr spec of abi/ that the compiler writes. It has a struct `Shared` and a
// function `run`. It calls the spec's functions only with constants: NVRTC would otherwise read the spec from memory.
#pragma once

#include <ptx.cuh>

namespace mlac {

constexpr float kLog2E = 1.44269504F;

template <class T> using PointerTo = T *;
template <class Spec> typename Spec::template Pointers<PointerTo> pointersOf(const Spec &);
template <const auto &S> using PointersOf = decltype(pointersOf(S));

/// A thread's place in the blocks that a launch gives to one kernel.
struct Place {
  int block, blocks;
  int thread = ptx::threadIndex();
  /// The shuffle tells the compiler that a warp's lanes agree, so what follows from it can use uniform registers.
  int warp = ptx::shuffle(thread / kWarpLanes, 0) & 31;
  int lane = thread % kWarpLanes;
};

struct NoShared {};

/// See RowLayout.
template <class T, int kRowStride, int kHeadStride, int kAlignment, int kGroup> struct Rows {
  using Element = T;
  static constexpr int kStride = kRowStride, kAlign = kAlignment;

  static MLAC_DEVICE Offset offset(int row, int head) { return Offset{row} * kRowStride + Offset{head} * kHeadStride; }
  static MLAC_DEVICE const T *from(const void *base, int row, int head = 0) {
    return static_cast<const T *>(base) + offset(row, head);
  }
  static MLAC_DEVICE T *to(void *base, const Step &step, int row, int head = 0) {
    return static_cast<T *>(base) + offset(kGroup == kNotCached ? row : step.slots[kGroup * step.tokens + row], head);
  }
};
template <auto kLayout>
using RowsOf = Rows<TypeOf<kLayout.element>, kLayout.stride, kLayout.headStride, kLayout.align, kLayout.group>;

template <RowSpace kSpace> MLAC_DEVICE int rowCount(const Step &step) {
  return kSpace == RowSpace::Tokens    ? step.tokens
         : kSpace == RowSpace::Outputs ? step.outputs
         : kSpace == RowSpace::Decodes ? step.decodeRows
                                       : step.piecePages * kPageTokens;
}

template <int kGroup> MLAC_DEVICE StepSequence sequenceAt(const Step &step, int index) {
  return step.sequenceList[kGroup * step.sequences + index];
}

/// The index of the sequence that a token is in.
MLAC_DEVICE int sequenceOf(const Step &step, int token) {
  int low = lesser(token, step.decodes);
  for (int high = token < step.decodes ? token : step.sequences - 1; low < high;)
    if (const int middle = (low + high + 1) / 2; step.sequenceList[middle].firstToken <= token)
      low = middle;
    else
      high = middle - 1;
  return low;
}

/// Where a cache holds a row of the sequence with this `firstPage`.
template <int kTokensPerRow> MLAC_DEVICE int cacheSlot(const Step &step, int firstPage, unsigned row) {
  constexpr int kRows = pageRowsOf(kTokensPerRow);
  return step.pages[firstPage + static_cast<int>(row / kRows)] * kRows + static_cast<int>(row % kRows);
}

MLAC_DEVICE float toFloat(float value) { return value; }
MLAC_DEVICE float toFloat(Float16 value) { return ptx::widen(value); }
MLAC_DEVICE float toFloat(BFloat16 value) { return ptx::floatOf(static_cast<unsigned>(value.bits) << 16); }

template <int kCount> using Floats = Vector<float, kCount>;

template <int kCount, class T> MLAC_DEVICE Floats<kCount> load(const T *from) {
  const auto stored = *reinterpret_cast<const Vector<T, kCount> *>(from);
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values.at[i] = toFloat(stored.at[i]);
  return values;
}

template <int kCount, class T> MLAC_DEVICE void store(T *to, const Floats<kCount> &values) {
  if constexpr (kIsSame<T, float>) {
    *static_cast<Floats<kCount> *>(__builtin_assume_aligned(to, sizeof values)) = values;
  } else if constexpr (kCount == 1) {
    to->bits = static_cast<unsigned short>(ptx::roundPair<T>(values.at[0], 0));
  } else {
    Vector<unsigned, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      pairs.at[i] = ptx::roundPair<T>(values.at[2 * i], values.at[2 * i + 1]);
    *reinterpret_cast<Vector<unsigned, kCount / 2> *>(to) = pairs;
  }
}

/// For an address that is only known to be a multiple of `kAlign` elements.
template <int kAlign, int kCount, class T> MLAC_DEVICE void storeAligned(T *to, const Floats<kCount> &values) {
  if constexpr (kAlign % kCount == 0) {
    store(to, values);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      store<1>(to + i, {values.at[i]});
  }
}

/// A struct of ints that an earlier kernel of this step wrote.
template <class Record> MLAC_DEVICE Record loadFreshRecord(const Record *from) {
  union {
    Vector<int, 4> words[sizeof(Record) / 16];
    Record record;
  } copy;
#pragma unroll
  for (unsigned i = 0; i < sizeof(Record) / 16; ++i)
    copy.words[i] = ptx::loadFresh(reinterpret_cast<const Vector<int, 4> *>(from) + i);
  return copy.record;
}

MLAC_DEVICE float warpSum(float value) {
#pragma unroll
  for (int mask = kWarpLanes / 2; mask > 0; mask /= 2)
    value += ptx::shuffleXor(value, mask);
  return value;
}

MLAC_DEVICE int sumUpToLane(int value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2)
    if (const int earlier = ptx::shuffle(value, greater(lane - distance, 0)); lane >= distance)
      value += earlier;
  return value;
}

template <int kCount> MLAC_DEVICE float sumOf(const float (&values)[kCount]) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sum += values[i];
  return sum;
}

/// An integer that orders as the float does, for the warp's integer reductions.
MLAC_DEVICE unsigned toOrdered(float value) {
  const unsigned bits = ptx::bitsOf(value);
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}
MLAC_DEVICE float fromOrdered(unsigned key) { return ptx::floatOf(key >> 31 ? key & 0x7fffffffU : ~key); }

MLAC_DEVICE float sigmoid(float x) { return ptx::reciprocal(1 + ptx::exp2(-kLog2E * x)); }

/// model.swiglu, where a `limit` of 0 is none. A NaN passes it.
MLAC_DEVICE float swiglu(float gate, float up, float limit) {
  if (limit > 0) {
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
  }
  return gate * sigmoid(gate) * up;
}

/// `sum`, or NaN where `value` is not finite. It takes one instruction.
MLAC_DEVICE float poisonedBy(float value, float sum) { return ptx::fma(value, 0, sum); }

/// A sum of squares that overflows would give 0, and hide the fault behind a row of zeros.
MLAC_DEVICE float inverseRms(float squares, int width, float epsilon) {
  return poisonedBy(squares, ptx::inverseRoot(squares / static_cast<float>(width) + epsilon));
}

/// Brings weights into the L2 cache while the kernel waits for the one before it.
MLAC_DEVICE void prefetchBytes(const void *start, int bytes, int thread, int threads) {
  constexpr int kLineBytes = 128;
#pragma unroll 1
  for (int offset = thread * kLineBytes; offset < bytes; offset += threads * kLineBytes)
    ptx::prefetch(static_cast<const char *>(start) + offset);
}

/// Notes the launch's times for a profile, from its making to its end.
class Stopwatch {
public:
  MLAC_DEVICE explicit Stopwatch(const KernelParameters &parameters) : parameters(parameters) {
    if (parameters.times && ptx::threadIndex() == 0 && ptx::blockIndex() == 0)
      parameters.times->start = ptx::nanoseconds();
  }
  MLAC_DEVICE ~Stopwatch() {
    if (parameters.times && ptx::threadIndex() == 0)
      ptx::raiseTo(&parameters.times->end, ptx::nanoseconds());
  }

private:
  const KernelParameters &parameters;
};

/// For a block without work. It keeps its place on the SM until the kernel before has ended.
MLAC_DEVICE void idle() {
  ptx::releaseNext();
  ptx::awaitPrevious();
}

/// One of a launch's pointers, which takes the type that the spec gives it.
struct Untyped {
  void *address;

  template <class T> MLAC_DEVICE operator T *() const { return static_cast<T *>(address); }
};

/// Runs `Kernel` if this block is among its `blocks`, and otherwise counts them off `block`.
template <class Kernel, class Pointers>
MLAC_DEVICE bool runPart(const Step &step, int &block, int blocks, const Pointers &pointers) {
  if (block >= blocks) {
    block -= blocks;
    return false;
  }
  Kernel::run(step, Place{block, blocks}, pointers, *static_cast<typename Kernel::Shared *>(ptx::sharedMemory()));
  return true;
}

} // namespace mlac
