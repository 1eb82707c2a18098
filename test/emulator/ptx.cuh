// Stands in for codegen/cuda/kernels/ptx.cuh, which describes each function, when this folder is first on the
// include path.
#pragma once

#include "codegen/cuda/kernels/float8.cuh"
#include "support/Floats.h"
#include "test/emulator/Emulator.h"
#include "test/emulator/WarpOperations.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#define MLAC_DEVICE inline
#define MLAC_KERNEL(name, threads, blocksPerSm) extern "C" void name(const mlac::KernelParameters &parameters)
#define MLAC_EXPORT(name) extern "C" const int name

namespace mlac::ptx {

using emulator::blockIndex;
using emulator::commitCopies;
using emulator::sharedMemory;
using emulator::syncBlock;
using emulator::syncWarp;
using emulator::threadIndex;

inline void releaseNext() {}
inline void awaitPrevious() {}

template <class T> T shuffle(T value, int lane) {
  return std::bit_cast<T>(emulator::shuffle(std::bit_cast<unsigned>(value), lane));
}
template <class T> T shuffleXor(T value, int mask) { return shuffle(value, threadIndex() ^ mask); }
inline unsigned ballot(bool vote) {
  return reduce(emulator::Reduction::Or, vote ? 1U << threadIndex() % emulator::kLanes : 0);
}
inline unsigned warpMax(unsigned value) { return reduce(emulator::Reduction::Maximum, value); }
inline unsigned warpTotal(unsigned value) { return reduce(emulator::Reduction::Sum, value); }
inline unsigned warpMin(unsigned value) { return reduce(emulator::Reduction::Minimum, value); }

template <class Operand> void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  emulator::mma(kIsSame<Operand, Float16>, sums, a, b0, b1);
}
inline void loadMatrices(unsigned *to, const void *row) { emulator::loadMatrices(false, to, row); }
inline void loadMatricesTransposed(unsigned *to, const void *row) { emulator::loadMatrices(true, to, row); }

inline void copyAsync16(void *to, const void *from, int bytes = 16) { emulator::copyAsync(to, from, 16, bytes); }
template <bool kReadOnce> struct NearbyCopies {
  void *base;

  void copy16(unsigned distance, const void *from, int bytes = 16) const {
    copyAsync16(static_cast<char *>(base) + distance, from, bytes);
  }
};
inline void copyAsync16If(bool wanted, void *to, const void *from) {
  if (wanted)
    copyAsync16(to, from);
}
inline void copyAsync8If(bool wanted, void *to, const void *from) {
  if (wanted)
    emulator::copyAsync(to, from, 8, 8);
}
template <int kPending> void awaitCopies() { emulator::awaitCopies(kPending); }

template <class T> T *settled(T *address) { return address; }
inline void keepLoadsAbove() {}
template <class T> void storeIf(bool wanted, void *to, T value) {
  if (wanted)
    *static_cast<T *>(to) = value;
}
/// Reads the byte, so that a stray address faults.
inline void prefetch(const void *address) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char *>(address);
}
template <class T> T loadFresh(const T *address) { return *address; }
inline void publishWrites() {}
inline int loadFromHost(const int *address) { return __atomic_load_n(address, __ATOMIC_ACQUIRE); }
inline float loadFromHost(const float *address) { return *address; }
inline void storeToHost(int *address, int value) { __atomic_store_n(address, value, __ATOMIC_RELEASE); }
inline void orderWithHost() {}
inline int increment(int *sharedCount) { return (*sharedCount)++; }

inline unsigned long long nanoseconds() { return std::chrono::steady_clock::now().time_since_epoch().count(); }
inline void raiseTo(unsigned long long *address, unsigned long long value) {
  *address = *address < value ? value : *address;
}

inline unsigned bitsOf(float value) { return std::bit_cast<unsigned>(value); }
inline float floatOf(unsigned bits) { return std::bit_cast<float>(bits); }
inline int countOnes(unsigned bits) { return __builtin_popcount(bits); }

template <class Half> unsigned roundPair(float low, float high) {
  const auto round = kIsSame<Half, Float16> ? toFloat16 : toBFloat16;
  return round(low) | static_cast<unsigned>(round(high)) << 16;
}

inline unsigned fmaPairs(unsigned a, unsigned b, unsigned c) {
  const auto half = [&](int shift) {
    return fromBFloat16(a >> shift) * fromBFloat16(b >> shift) + fromBFloat16(c >> shift);
  };
  return roundPair<BFloat16>(half(0), half(16));
}

inline unsigned roundBytePair(float low, float high) {
  return Float8<3>::nearest(bitsOf(low)) | Float8<3>::nearest(bitsOf(high)) << 8;
}

constexpr bool kWidensBytes = true;
inline Vector<unsigned, 2> widenBytes(unsigned word) {
  const auto widen = [](uint8_t code) { return (code & 0x7f) == 0x7f ? NAN : fromFloat8(code); };
  return {roundPair<Float16>(widen(word), widen(word >> 8)), roundPair<Float16>(widen(word >> 16), widen(word >> 24))};
}

inline unsigned multiplyHalves(unsigned pair, unsigned factors) {
  const auto product = [&](int shift) { return fromFloat16(pair >> shift) * fromFloat16(factors >> shift); };
  return roundPair<Float16>(product(0), product(16));
}

inline unsigned pickBytes(unsigned word, unsigned picks) {
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned pick = picks >> 4 * i;
    const unsigned byte = uint64_t{word} >> 8 * (pick & 7) & 0xff;
    picked |= (pick & 8 ? byte / 128 * 0xff : byte) << 8 * i;
  }
  return picked;
}

inline float widen(Float16 value) { return fromFloat16(value.bits); }
inline float exp2(float x) { return std::exp2(x); }
inline float log2(float x) { return std::log2(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float inverseRoot(float x) { return 1 / std::sqrt(x); }
inline float larger(float a, float b) { return std::fmax(a, b); }
inline float fma(float a, float b, float c) { return std::fma(a, b, c); }
inline float product(float a, float b) { return a * b; }
inline float nearestInteger(float x) { return std::rint(x); }
inline float sine(float x) { return std::sin(x); }
inline float cosine(float x) { return std::cos(x); }

struct alignas(8) Barrier {
  unsigned arrivals : 15, pending : 16, lap : 1;
  int bytes; ///< that are announced and have not come

  void completeIfDue() {
    if (pending == 0 && bytes == 0)
      *this = {arrivals, arrivals, lap ^ 1U, 0};
  }
};

inline void initBarrier(Barrier &barrier, unsigned arrivals) { barrier = {arrivals, arrivals, 0, 0}; }
inline void arrive(Barrier &barrier) {
  if (barrier.pending-- == 0)
    emulator::fault("a barrier has too many arrivals");
  barrier.completeIfDue();
}
inline void arriveExpecting(Barrier &barrier, int bytes) {
  barrier.bytes += bytes;
  arrive(barrier);
}
template <bool kReadOnce> void copyBulk(void *to, const void *from, int bytes, Barrier &barrier) {
  emulator::copyBulk(to, from, bytes);
  barrier.bytes -= bytes;
  barrier.completeIfDue();
}
inline void arriveAfterCopies(Barrier &barrier) {
  commitCopies();
  awaitCopies<0>();
  arrive(barrier);
}
inline void awaitBarrier(Barrier &barrier, unsigned lap) {
  while (barrier.lap == lap)
    emulator::letOthersRun();
}

inline void awaitTurn(int) {}
inline void passTurn(int) {}
template <int kCount> void lowerRegisters() {}
template <int kCount> void raiseRegisters() {}

// Each warp does its share of a wgmma at once, so only the layouts are checked here, and not the fences.
inline void showToTensorCores() {}
inline void beginGroupMma() {}
inline void commitGroupMma() {}
template <int kPending> void awaitGroupMma() {}
template <class T, int kCount> void pin(T (&)[kCount]) {}

inline unsigned long long describeLines(const void *lines, unsigned panelBytes = 16) {
  return panelBytes >> 4 << 16 | (static_cast<const char *>(lines) - static_cast<const char *>(sharedMemory())) >> 4;
}

inline unsigned long long describeHalfLines(const void *lines) { return describeLines(lines, 0); }

template <bool kAdds, int kCount>
void groupMmaOfBytes(float (&sums)[kCount], unsigned long long a, unsigned long long b) {
  if (!kAdds)
    std::fill_n(sums, kCount, 0);
  emulator::groupMmaOfBytes(sums, kCount / 4, a, b);
}

template <class Operand, bool kTransposed = false, bool kAdds = true, int kCount>
void groupMma(float (&sums)[kCount], const unsigned (&a)[4], unsigned long long b) {
  if (!kAdds)
    std::fill_n(sums, kCount, 0);
  emulator::groupMma(kIsSame<Operand, Float16>, kTransposed, sums, kCount / 4, a, b);
}

template <bool kAdds, int kCount>
void groupMmaOfLines(float (&sums)[kCount], unsigned long long a, unsigned long long b) {
  const int lane = threadIndex() % emulator::kLanes;
  const int row = threadIndex() / emulator::kLanes % 4 * 16 + lane % 16;
  const unsigned long long offset = 16 * ((a & 0x3fff) + 8ULL * row + lane / 16);
  unsigned fragment[4];
  loadMatrices(fragment, static_cast<const char *>(sharedMemory()) + (offset ^ (offset >> 7 & 7) << 4));
  groupMma<BFloat16, false, kAdds>(sums, fragment, b);
}

} // namespace mlac::ptx
