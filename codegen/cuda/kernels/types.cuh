// NVRTC has no standard headers, so the kernels bring their own basic types.
#pragma once

#define MLAC_IN_KERNEL
#include "abi/Spec.h"

namespace mlac {

using namespace specs;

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

template <bool kFirst, class A, class B> struct Either {
  using Type = A;
};
template <class A, class B> struct Either<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B> using Pick = typename Either<kFirst, A, B>::Type;

template <Element kElement>
using TypeOf = Pick<kElement == Element::F32, float, Pick<kElement == Element::F16, Float16, BFloat16>>;

} // namespace mlac
