// Measures what this machine can do at best: reading memory, and multiplying bytes. It prints both as JSON.
#include "support/Parallel.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <vector>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace {

// NOLINTBEGIN(portability-simd-intrinsics): the instructions are what is being measured
#if defined(__AVX512VNNI__)
using Bytes = __m512i;
Bytes addProducts(Bytes sum, Bytes a, Bytes b) { return _mm512_dpbusd_epi32(sum, a, b); }
#elif defined(__AVX512BW__)
using Bytes = __m512i;
Bytes addProducts(Bytes sum, Bytes a, Bytes b) { return _mm512_add_epi16(sum, _mm512_maddubs_epi16(a, b)); }
#elif defined(__AVX2__)
using Bytes = __m256i;
Bytes addProducts(Bytes sum, Bytes a, Bytes b) { return _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b)); }
#else
using Bytes = uint8_t __attribute__((vector_size(16)));
Bytes addProducts(Bytes sum, Bytes a, Bytes b) { return sum + a * b; }
#endif
// NOLINTEND(portability-simd-intrinsics)

/// Hides a value from the optimiser.
void conceal(Bytes &value) {
#ifdef __x86_64__
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+m"(value));
#endif
}

/// `amount` over the least time of several runs, in billions a second.
double bestRate(double amount, int threads, const std::function<void(int64_t, int)> &work) {
  double best = 0;
  for (int run = 0; run < 9; ++run) {
    const auto start = std::chrono::steady_clock::now();
    mlac::parallelFor(threads, threads, work);
    best = std::max(
        best, amount / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

/// Each thread reads from several places at once, which is faster than from one. How many are best differs.
double readRate(int threads) {
  constexpr int64_t kWords = int64_t{1} << 27; // 1 GiB, far beyond any cache
  constexpr int64_t kLineWords = 8;
  const std::vector<uint64_t> memory(kWords, 1);
  std::vector<uint64_t> sums(threads);
  double best = 0;
  for (const int streams : {1, 2, 4}) {
    const int64_t length = kWords / threads / streams;
    best = std::max(best, bestRate(8.0 * kWords, threads, [&](int64_t index, int) {
                      uint64_t sum = 0;
                      for (int64_t offset = 0; offset < length; offset += kLineWords)
                        for (int stream = 0; stream < streams; ++stream) {
                          const int64_t word = (index * streams + stream) * length + offset;
                          __builtin_prefetch(&memory[(word + 16 * kLineWords) % kWords]);
                          sum += memory[word]; // brings in its whole line
                        }
                      sums[index] += sum;
                    }));
  }
  return best;
}

double multiplyRate(int threads) {
  constexpr int kRounds = 10'000'000, kChains = 10;
  return bestRate(2.0 * sizeof(Bytes) * kRounds * kChains * threads, threads, [](int64_t, int) {
    std::array<Bytes, kChains> sums = {};
    Bytes factor = {};
    for (int round = 0; round < kRounds; ++round)
#pragma unroll
      for (Bytes &sum : sums) {
        conceal(factor);
        sum = addProducts(sum, factor, factor);
        conceal(sum);
      }
  });
}

} // namespace

int main(int argc, char **argv) {
  const int threads =
      argc > 1 ? std::max(static_cast<int>(std::strtol(argv[1], nullptr, 10)), 1) : mlac::availableThreads();
  std::cout << R"({"read_gb_per_second": )" << readRate(threads) << R"(, "int8_gop_per_second": )"
            << multiplyRate(threads) << "}\n";
}
