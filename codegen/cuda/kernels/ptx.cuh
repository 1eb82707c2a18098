// Thin wrappers around every instruction that plain C++ cannot say. No other kernel header has inline PTX or a CUDA
// built-in, so test/emulator/ptx.cuh can stand in for this one and run the same kernels on the host.
#pragma once

#include "float8.cuh"

#define MLAC_DEVICE __device__ __forceinline__
#define MLAC_KERNEL(name, threads, blocksPerSm)                                                                        \
  extern "C" __global__ void __launch_bounds__(threads, blocksPerSm)                                                   \
      name(const __grid_constant__ mlac::KernelParameters parameters)
/// A number that the compiler reads back from the PTX.
#define MLAC_EXPORT(name) extern "C" __device__ const int name

namespace mlac::ptx {

constexpr unsigned kAllLanes = 0xffffffffU;

// The masks tell the compiler that these are not negative, which makes their divisions cheap.
MLAC_DEVICE int threadIndex() { return threadIdx.x & 1023; }
MLAC_DEVICE int blockIndex() { return blockIdx.x & 0x7fffffff; }
MLAC_DEVICE void syncBlock() { __syncthreads(); }
MLAC_DEVICE void syncWarp() { __syncwarp(); }

/// Every lane of the warp calls it. Without the shuffle, ptxas would ask for the address again inside loops.
MLAC_DEVICE void *sharedMemory() {
  extern __shared__ __align__(1024) char memory[];
  return __cvta_shared_to_generic(__shfl_sync(kAllLanes, static_cast<unsigned>(__cvta_generic_to_shared(memory)), 0));
}
MLAC_DEVICE unsigned sharedAddress(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Dependent launch, from sm_90 on. The next kernel may start once every block has called `releaseNext`. Until its own
// `awaitPrevious` it may read only what no running kernel writes, and may write nothing but shared memory.

MLAC_DEVICE void releaseNext() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

MLAC_DEVICE void awaitPrevious() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Across a warp. All 32 lanes take part.

template <class T> MLAC_DEVICE T shuffle(T value, int lane) { return __shfl_sync(kAllLanes, value, lane); }
template <class T> MLAC_DEVICE T shuffleXor(T value, int mask) { return __shfl_xor_sync(kAllLanes, value, mask); }
MLAC_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
MLAC_DEVICE unsigned warpMax(unsigned value) { return __reduce_max_sync(kAllLanes, value); }
MLAC_DEVICE unsigned warpTotal(unsigned value) { return __reduce_add_sync(kAllLanes, value); }
MLAC_DEVICE unsigned warpMin(unsigned value) { return __reduce_min_sync(kAllLanes, value); }

// Tensor cores. With g = lane / 4 and t = lane % 4, and h the half of a register:
//   a[r] is row g + 8(r % 2), depth 2t + h + 8(r / 2);  b[r] is depth 2t + h + 8r, column g;
//   sums[i] is row g + 8(i / 2), column 2t + i % 2.

#define MLAC_MMA(type)                                                                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "   \
               "{%0,%1,%2,%3};"                                                                                        \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <class Operand> MLAC_DEVICE void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (kIsSame<Operand, Float16>)
    MLAC_MMA("f16");
  else
    MLAC_MMA("bf16");
}

/// Lane 8j + i points at row i of the 8x8 matrix j, and `to[j]` gets that matrix's row g, entries 2t and 2t + 1.
MLAC_DEVICE void loadMatrices(unsigned *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(sharedAddress(row))
               : "memory");
}

/// The same, but `to[j]` gets column g, entries 2t and 2t + 1.
MLAC_DEVICE void loadMatricesTransposed(unsigned *to, const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(sharedAddress(row))
               : "memory");
}

// Asynchronous copies from global to shared memory. Other threads see them after a wait and then a barrier.

MLAC_DEVICE void copyAsync16(void *to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(sharedAddress(to)), "l"(from) : "memory");
}

/// Reads `bytes` of the 16, and writes zeros for the rest.
MLAC_DEVICE void copyAsync16(void *to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from), "r"(bytes)
               : "memory");
}

// What is read only once is the first to leave the L2 cache, and so spares the code and the activations there.

MLAC_DEVICE unsigned long long evictionFirst() {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Copies to places at constant distances from one, which differs by lane.
template <bool kReadOnce> class NearbyCopies {
public:
  MLAC_DEVICE explicit NearbyCopies(void *to) : base(sharedAddress(to)) {
    // Given a policy and an address with a uniform term, ptxas 13.0 emits an illegal instruction. This hides the terms.
    if constexpr (kReadOnce)
      asm("prmt.b32 %0, %0, 0, 0x4210;" : "+r"(base));
  }

  /// Reads `bytes` of the 16, and writes zeros for the rest.
  MLAC_DEVICE void copy16(unsigned distance, const void *from, int bytes = 16) const {
    if constexpr (kReadOnce)
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(base + distance), "l"(from),
                   "r"(bytes), "l"(evictionFirst())
                   : "memory");
    else
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(base + distance), "l"(from), "r"(bytes)
                   : "memory");
  }

private:
  unsigned base;
};

/// These two are predicated, where the compiler would branch.
MLAC_DEVICE void copyAsync16If(bool wanted, void *to, const void *from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(sharedAddress(to)),
      "l"(from), "r"(static_cast<int>(wanted))
      : "memory");
}
MLAC_DEVICE void copyAsync8If(bool wanted, void *to, const void *from) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 8; }" ::"r"(sharedAddress(to)),
      "l"(from), "r"(static_cast<int>(wanted))
      : "memory");
}

MLAC_DEVICE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but the thread's newest `kPending` commits.
template <int kPending> MLAC_DEVICE void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Other memory accesses.

/// Makes the compiler work out the address here and once, such as before a wait, rather than at each use.
template <class T> MLAC_DEVICE T *settled(T *address) {
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

/// Keeps the compiler from moving earlier loads down to their uses, where each would wait for the one before.
MLAC_DEVICE void keepLoadsAbove() { asm volatile("bar.warp.sync %0;" ::"r"(__activemask()) : "memory"); }

/// Predicated, where the compiler would put a branch around the store and all that leads to it.
MLAC_DEVICE void storeIf(bool wanted, void *to, unsigned short bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(static_cast<int>(wanted)),
               "l"(to), "h"(bits));
}
MLAC_DEVICE void storeIf(bool wanted, void *to, unsigned bits) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(static_cast<int>(wanted)),
               "l"(to), "r"(bits));
}
MLAC_DEVICE void storeIf(bool wanted, void *to, Vector<float, 2> pair) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.f32 [%1], {%2,%3}; }" ::"r"(static_cast<int>(wanted)),
      "l"(to), "f"(pair.at[0]), "f"(pair.at[1]));
}

MLAC_DEVICE void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// Bypasses the L1 cache, which may still hold what an earlier kernel read at this address.
MLAC_DEVICE float loadFresh(const float *address) {
  float value;
  asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(address) : "memory");
  return value;
}

MLAC_DEVICE int loadFresh(const int *address) {
  int value;
  asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

MLAC_DEVICE Vector<int, 4> loadFresh(const Vector<int, 4> *address) {
  Vector<int, 4> words;
  asm volatile("ld.global.cg.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(address)
               : "memory");
  return words;
}

/// Other SMs see the thread's earlier writes before any of its later ones.
MLAC_DEVICE void publishWrites() { __threadfence(); }

// Pinned memory that the host uses meanwhile. These pass every cache of the GPU.

MLAC_DEVICE int loadFromHost(const int *address) {
  int value;
  asm volatile("ld.relaxed.sys.global.b32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}
MLAC_DEVICE float loadFromHost(const float *address) {
  return __int_as_float(loadFromHost(reinterpret_cast<const int *>(address)));
}
MLAC_DEVICE void storeToHost(int *address, int value) {
  asm volatile("st.relaxed.sys.global.b32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}
/// `publishWrites` as far as the host. It orders reads too.
MLAC_DEVICE void orderWithHost() { __threadfence_system(); }

/// Returns the count before. Integer sums come out the same in any order.
MLAC_DEVICE int increment(int *sharedCount) { return atomicAdd(sharedCount, 1); }

MLAC_DEVICE unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}
MLAC_DEVICE void raiseTo(unsigned long long *address, unsigned long long value) { atomicMax(address, value); }

// Arithmetic.

MLAC_DEVICE unsigned bitsOf(float value) { return __float_as_uint(value); }
MLAC_DEVICE float floatOf(unsigned bits) { return __uint_as_float(bits); }
MLAC_DEVICE int countOnes(unsigned bits) { return __popc(bits); }

/// a * b + c on pairs of bf16, rounded once. It is the only bf16 arithmetic that sm_80 has.
MLAC_DEVICE unsigned fmaPairs(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

template <class Half> MLAC_DEVICE unsigned roundPair(float low, float high) {
  unsigned pair;
  if constexpr (kIsSame<Half, Float16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Two e4m3 bytes in the low half, rounded to nearest and saturating.
MLAC_DEVICE unsigned roundBytePair(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return Float8<3>::nearest(bitsOf(low)) | Float8<3>::nearest(bitsOf(high)) << 8;
#endif
}

/// Whether the GPU has `widenBytes`, which makes two pairs of f16 from four e4m3 bytes.
constexpr bool kWidensBytes = __CUDA_ARCH__ >= 890;
MLAC_DEVICE Vector<unsigned, 2> widenBytes(unsigned word) {
  Vector<unsigned, 2> pairs; // a shift in place of the mov would be an instruction of its own
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.at[0]), "=r"(pairs.at[1])
      : "r"(word));
  return pairs;
}

MLAC_DEVICE unsigned multiplyHalves(unsigned pair, unsigned factors) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(factors));
  return pair;
}

/// Byte i of the result is the byte of `word` that nibble i of `picks` names. 4 names a zero, and 8 more than a byte's
/// number names its sign, in all bits.
MLAC_DEVICE unsigned pickBytes(unsigned word, unsigned picks) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(picks));
  return word;
}

MLAC_DEVICE float widen(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

MLAC_DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MLAC_DEVICE float log2(float x) { return __log2f(x); }
/// 0 for a huge or infinite `x`.
MLAC_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MLAC_DEVICE float inverseRoot(float x) { return rsqrtf(x); }
MLAC_DEVICE float larger(float a, float b) { return fmaxf(a, b); }
MLAC_DEVICE float fma(float a, float b, float c) { return fmaf(a, b, c); }
/// Rounded by itself, never as part of an fma.
MLAC_DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
MLAC_DEVICE float nearestInteger(float x) { return rintf(x); }
/// Accurate to 2^-21 between -pi and pi.
MLAC_DEVICE float sine(float x) { return __sinf(x); }
MLAC_DEVICE float cosine(float x) { return __cosf(x); }

// The rest is sm_90a's.

/// Completes a lap when its count of arrivals is reached.
using Barrier = unsigned long long;

MLAC_DEVICE void initBarrier(Barrier &barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(sharedAddress(&barrier)), "r"(arrivals) : "memory");
}
MLAC_DEVICE void arrive(Barrier &barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(sharedAddress(&barrier)) : "memory");
}
/// Arrives when the thread's asynchronous copies so far have landed.
MLAC_DEVICE void arriveAfterCopies(Barrier &barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(sharedAddress(&barrier)) : "memory");
}
/// Arrives, and makes the lap also wait for so many bytes of bulk copies.
MLAC_DEVICE void arriveExpecting(Barrier &barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(sharedAddress(&barrier)), "r"(bytes)
               : "memory");
}
/// A copy by the tensor memory accelerator (TMA). The size and both addresses are multiples of 16.
template <bool kReadOnce> MLAC_DEVICE void copyBulk(void *to, const void *from, unsigned bytes, Barrier &barrier) {
#define MLAC_COPY_BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (kReadOnce)
    asm volatile(MLAC_COPY_BULK ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(sharedAddress(to)), "l"(from),
                 "r"(bytes), "r"(sharedAddress(&barrier)), "l"(evictionFirst())
                 : "memory");
  else
    asm volatile(MLAC_COPY_BULK " [%0], [%1], %2, [%3];" ::"r"(sharedAddress(to)), "l"(from), "r"(bytes),
                 "r"(sharedAddress(&barrier))
                 : "memory");
}
/// Returns when the lap with this lowest bit has completed.
MLAC_DEVICE void awaitBarrier(Barrier &barrier, unsigned lap) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
          sharedAddress(&barrier)),
      "r"(lap)
      : "memory");
}

// The first two warpgroups take turns. Only the timing depends on that, and no data.
MLAC_DEVICE void awaitTurn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
MLAC_DEVICE void passTurn(int toGroup) { asm volatile("bar.arrive %0, 256;" ::"r"(1 + toGroup) : "memory"); }

template <int kCount> MLAC_DEVICE void lowerRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount> MLAC_DEVICE void raiseRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// wgmma: four warps multiply 64 rows from registers by a matrix in shared memory, while they go on with other work.

/// wgmma reads shared memory by another path than the copies that wrote it.
MLAC_DEVICE void showToTensorCores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
MLAC_DEVICE void beginGroupMma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MLAC_DEVICE void commitGroupMma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending> MLAC_DEVICE void awaitGroupMma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// The compiler does not know that wgmma is asynchronous. This keeps it from moving the registers' uses past here.
template <class T, int kCount> MLAC_DEVICE void pin(T (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    if constexpr (kIsSame<T, float>)
      asm volatile("" : "+f"(registers[i])::"memory");
    else
      asm volatile("" : "+r"(registers[i])::"memory");
}

/// Lines of 128 bytes with the 128-byte swizzle, from a multiple of 1024 on. Adding 1 moves 16 bytes on. A transposed
/// operand of more than 64 columns finds its next 64 at `panelBytes`.
MLAC_DEVICE unsigned long long describeLines(const void *lines, unsigned panelBytes = 16) {
  return 0x4000004000000000ULL | ((panelBytes >> 4 << 16) + (sharedAddress(lines) >> 4));
}

/// The same for lines of 64 bytes with the 64-byte swizzle, from a multiple of 512 on.
MLAC_DEVICE unsigned long long describeHalfLines(const void *lines) {
  return 0x8000002000010000ULL | sharedAddress(lines) >> 4;
}

#define MLAC_SUMS_8(i)                                                                                                 \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), "+f"(sums[i + 5]),        \
      "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define MLAC_SUMS_16(i) MLAC_SUMS_8(i), MLAC_SUMS_8(i + 8)
#define MLAC_SUMS_32(i) MLAC_SUMS_16(i), MLAC_SUMS_16(i + 16)
#define MLAC_SUMS_64(i) MLAC_SUMS_32(i), MLAC_SUMS_32(i + 32)
#define MLAC_LIST_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define MLAC_LIST_16 MLAC_LIST_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define MLAC_LIST_24 MLAC_LIST_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define MLAC_LIST_32 MLAC_LIST_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define MLAC_LIST_48 MLAC_LIST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define MLAC_LIST_64 MLAC_LIST_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define MLAC_LIST_96                                                                                                   \
  MLAC_LIST_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88," \
               "%89,%90,%91,%92,%93,%94,%95"
#define MLAC_LIST_128                                                                                                  \
  MLAC_LIST_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%"    \
               "116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MLAC_GROUP_MMA(shape, type, operands, ...)                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." type "." type " " operands ";"                            \
               : __VA_ARGS__                                                                                           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(kAdds ? 1 : 0), "n"(kTransposed ? 1 : 0))
#define MLAC_GROUP_MMA_OF(type)                                                                                        \
  if constexpr (kCount == 8)                                                                                           \
    MLAC_GROUP_MMA("m64n16k16", type, "{" MLAC_LIST_8 "}, {%8,%9,%10,%11}, %12, %13, 1, 1, %14", MLAC_SUMS_8(0));      \
  else if constexpr (kCount == 16)                                                                                     \
    MLAC_GROUP_MMA("m64n32k16", type, "{" MLAC_LIST_16 "}, {%16,%17,%18,%19}, %20, %21, 1, 1, %22", MLAC_SUMS_16(0));  \
  else if constexpr (kCount == 24)                                                                                     \
    MLAC_GROUP_MMA("m64n48k16", type, "{" MLAC_LIST_24 "}, {%24,%25,%26,%27}, %28, %29, 1, 1, %30", MLAC_SUMS_16(0),   \
                   MLAC_SUMS_8(16));                                                                                   \
  else if constexpr (kCount == 32)                                                                                     \
    MLAC_GROUP_MMA("m64n64k16", type, "{" MLAC_LIST_32 "}, {%32,%33,%34,%35}, %36, %37, 1, 1, %38", MLAC_SUMS_32(0));  \
  else if constexpr (kCount == 48)                                                                                     \
    MLAC_GROUP_MMA("m64n96k16", type, "{" MLAC_LIST_48 "}, {%48,%49,%50,%51}, %52, %53, 1, 1, %54", MLAC_SUMS_32(0),   \
                   MLAC_SUMS_16(32));                                                                                  \
  else if constexpr (kCount == 64)                                                                                     \
    MLAC_GROUP_MMA("m64n128k16", type, "{" MLAC_LIST_64 "}, {%64,%65,%66,%67}, %68, %69, 1, 1, %70", MLAC_SUMS_64(0)); \
  else if constexpr (kCount == 96)                                                                                     \
    MLAC_GROUP_MMA("m64n192k16", type, "{" MLAC_LIST_96 "}, {%96,%97,%98,%99}, %100, %101, 1, 1, %102",                \
                   MLAC_SUMS_64(0), MLAC_SUMS_32(64));                                                                 \
  else if constexpr (kCount == 128)                                                                                    \
    MLAC_GROUP_MMA("m64n256k16", type, "{" MLAC_LIST_128 "}, {%128,%129,%130,%131}, %132, %133, 1, 1, %134",           \
                   MLAC_SUMS_64(0), MLAC_SUMS_64(64));                                                                 \
  else                                                                                                                 \
    static_assert(kCount < 0, "no instruction is spelt out for so many sums")

/// Each warp's `a` and each four of `sums` are as for `mma`. A line of `b` is a column's depths, or where
/// `kTransposed` a depth's columns. Without `kAdds` the product replaces the sums.
template <class Operand, bool kTransposed = false, bool kAdds = true, int kCount>
MLAC_DEVICE void groupMma(float (&sums)[kCount], const unsigned (&a)[4], unsigned long long b) {
  if constexpr (kIsSame<Operand, Float16>) {
    MLAC_GROUP_MMA_OF("f16");
  } else {
    MLAC_GROUP_MMA_OF("bf16");
  }
}

/// The same in bf16 with `a` in shared memory too, where a line is a row's depths.
template <bool kAdds> MLAC_DEVICE void groupMmaOfLines(float (&sums)[32], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" MLAC_LIST_32 "}, %32, %33, %34, 1, 1, 0, 0;"
               : MLAC_SUMS_32(0)
               : "l"(a), "l"(b), "n"(kAdds ? 1 : 0));
}
template <bool kAdds> MLAC_DEVICE void groupMmaOfLines(float (&sums)[64], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" MLAC_LIST_64 "}, %64, %65, %66, 1, 1, 0, 0;"
               : MLAC_SUMS_64(0)
               : "l"(a), "l"(b), "n"(kAdds ? 1 : 0));
}

#define MLAC_BYTE_MMA(shape, operands, ...)                                                                            \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.e4m3.e4m3 " operands ", 1, 1;"                              \
               : __VA_ARGS__                                                                                           \
               : "l"(a), "l"(b), "n"(kAdds ? 1 : 0))

/// The same for 32 depths of e4m3. The sums keep only about 14 bits.
template <bool kAdds, int kCount>
MLAC_DEVICE void groupMmaOfBytes(float (&sums)[kCount], unsigned long long a, unsigned long long b) {
  if constexpr (kCount == 8)
    MLAC_BYTE_MMA("m64n16k32", "{" MLAC_LIST_8 "}, %8, %9, %10", MLAC_SUMS_8(0));
  else if constexpr (kCount == 16)
    MLAC_BYTE_MMA("m64n32k32", "{" MLAC_LIST_16 "}, %16, %17, %18", MLAC_SUMS_16(0));
  else if constexpr (kCount == 24)
    MLAC_BYTE_MMA("m64n48k32", "{" MLAC_LIST_24 "}, %24, %25, %26", MLAC_SUMS_16(0), MLAC_SUMS_8(16));
  else if constexpr (kCount == 32)
    MLAC_BYTE_MMA("m64n64k32", "{" MLAC_LIST_32 "}, %32, %33, %34", MLAC_SUMS_32(0));
  else if constexpr (kCount == 48)
    MLAC_BYTE_MMA("m64n96k32", "{" MLAC_LIST_48 "}, %48, %49, %50", MLAC_SUMS_32(0), MLAC_SUMS_16(32));
  else if constexpr (kCount == 64)
    MLAC_BYTE_MMA("m64n128k32", "{" MLAC_LIST_64 "}, %64, %65, %66", MLAC_SUMS_64(0));
  else
    static_assert(kCount < 0, "no instruction is spelt out for so many sums");
}

} // namespace mlac::ptx
