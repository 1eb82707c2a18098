// What kernel specs are made of. Lowering fills a spec in, the IR holds it, and a kernel is a template over it.
// NVRTC compiles these headers too, so they include nothing from outside this folder.
//
// A spec is a struct of constants, with:
//   kName       its template's name in a plan.kernel. In CamelCase, that is the name of the CUDA template
//   kHeader     the file of that template, unless only the CPU has one
//   Pointers    the operands of its launches. An activation's layout is the constant of the same name
//   unused()    those of them that these constants leave out, if any
//   threads()   and whatever else follows from the constants, such as grids and sizes in shared memory
//
// An integer's initial value is the least that the verifier accepts.
#pragma once

#include "abi/Step.h"

/// Names a struct's members, in order, for the code that turns it into IR and into source.
#define MLAC_FIELDS(...)                                                                                               \
  static constexpr void visitFields(auto &self, auto visit) {                                                          \
    auto &[__VA_ARGS__] = self;                                                                                        \
    visit(#__VA_ARGS__, __VA_ARGS__);                                                                                  \
  }

/// An enum whose values stand in the IR by name.
#define MLAC_ENUM(Name, ...)                                                                                           \
  enum class Name : unsigned char { __VA_ARGS__ };                                                                     \
  constexpr EnumNames namesOf(Name) { return {#Name, #__VA_ARGS__}; }

namespace mlac::specs {

/// A GPU computes fastest in 32 bits. The compiler takes 64, and its verifier refuses a constant that needs them.
#ifdef MLAC_IN_KERNEL
using Int = int;
#else
using Int = long;
#endif

constexpr Int ceilDiv(Int value, Int divisor) { return (value + divisor - 1) / divisor; }
constexpr Int padTo(Int value, Int multiple) { return ceilDiv(value, multiple) * multiple; }
constexpr Int lesser(Int a, Int b) { return a < b ? a : b; }
constexpr Int greater(Int a, Int b) { return a > b ? a : b; }
constexpr Int commonDivisor(Int a, Int b) { return b == 0 ? a : commonDivisor(b, a % b); }

/// A page ends wherever both a block of kPageTokens and a row do, so that prefixes can be shared at short steps.
constexpr Int pageRowsOf(Int tokensPerRow) { return kPageTokens / commonDivisor(kPageTokens, tokensPerRow); }

/// A warpgroup is what Hopper's wgmma runs on.
constexpr Int kWarpLanes = 32, kGroupWarps = 4, kGroupThreads = kGroupWarps * kWarpLanes;

struct EnumNames {
  const char *type, *values;
};

MLAC_ENUM(Element, F32, F16, BF16)
/// What the rows of an activation stand for. A piece's rows are those of the cached tokens that it expands.
/// A linear finds them in the cache's pages, or those of a decoded piece one after another.
MLAC_ENUM(RowSpace, Tokens, Outputs, Decodes, Piece, DecodedPiece)

/// Constants that a kernel may do without.
template <class T> struct Optional : T {
  bool exists = false;
};
template <class T> constexpr Optional<T> present(const T &value) { return {value, true}; }

/// For `unused`.
template <class> using Flag = bool;

constexpr Int kNotCached = -1;

/// Entry i of a head of a row is element `row * stride + head * headStride + i`. Each head starts at a multiple of
/// `align` elements. In a cache, a token's slot in the cache's `group` stands for its row.
struct RowLayout {
  Element element = Element::F32;
  Int stride = 0, headStride = 0, align = 1;
  Int group = kNotCached;
  MLAC_FIELDS(element, stride, headStride, align, group)
};

} // namespace mlac::specs
