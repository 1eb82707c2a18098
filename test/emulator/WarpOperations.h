// The instructions that a whole warp takes part in, as the PTX manual lays out their registers.
#pragma once

#include <cstdint>

namespace mlac::emulator {

enum class Reduction : uint8_t { Maximum, Minimum, Or, Sum };

void syncWarp();
unsigned shuffle(unsigned value, int lane);
unsigned reduce(Reduction reduction, unsigned value);
void mma(bool isFloat16, float *sums, const unsigned *a, unsigned b0, unsigned b1);
void groupMma(bool isFloat16, bool transposed, float *sums, int octets, const unsigned *a, uint64_t descriptor);
/// `a` has lines of 64 bytes, and `b` of 128.
void groupMmaOfBytes(float *sums, int octets, uint64_t a, uint64_t b);
void loadMatrices(bool transposed, unsigned *to, const void *row);

} // namespace mlac::emulator
