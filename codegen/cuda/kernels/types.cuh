// NVRTC has no standard headers, so the kernels bring their own basic types.
#pragma once

#include "runtime/Step.h"

namespace mlac {

using Offset = long long;

struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

/// Aligned to its size, so that it moves in one instruction.
template <class T, int kCount> struct alignas(sizeof(T) * kCount) Vector {
  T at[kCount];
};

template <class A, class B> constexpr bool kIsSame = false;
template <class A> constexpr bool kIsSame<A, A> = true;

} // namespace mlac
