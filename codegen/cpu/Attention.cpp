// Attention for one token and a few heads that share their cached rows. It takes 16 keys at a time, so that the
// softmax runs across the lanes, and keeps the weights relative to the highest score so far.
#include "codegen/cpu/KernelBuilder.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

static_assert(kPageTokens % kLanes == 0, "a tile of keys lies within a page");

class AttentionEmitter {
public:
  explicit AttentionEmitter(Kernel<CpuAttentionSpec> &kernel)
      : kernel(kernel), heads(kernel.spec.blockHeads), valueWidth(kernel.spec.shape.valueWidth),
        token(kernel.block() * heads / kernel.spec.shape.heads),
        firstHead(kernel.block() * heads % kernel.spec.shape.heads),
        cachedHead(firstHead * kernel.spec.shape.cachedHeads / kernel.spec.shape.heads),
        weights(kernel.stackArray(kernel.builder.getF32Type(), heads * kLanes)),
        sums(kernel.stackArray(kernel.builder.getF32Type(), heads * valueWidth)) {}

  void emit() {
    const Pointer pages = kernel.pagesOf(kernel.pointers.cache, token);
    const Number keys = (kernel.parameterArray(offsetof(KernelParameters, step.positions)) + token).load() + 1;
    kernel.forVectors(heads * valueWidth,
                      [&](Number column, int64_t lanes) { (sums + column).store(kernel.real(0, lanes)); });

    Numbers start(heads, kernel.real(kNoScore)); // each head's highest score, then each head's total weight
    start.append(heads, kernel.real(0));
    // Pages before the window may be gone, so its first tile is cut short, as the last one is.
    const int64_t window = kernel.spec.shape.window;
    const Number oldest = window == 0 ? kernel.index(0) : greater(keys - window, kernel.index(0));
    const Numbers last = loop(oldest / kLanes * kLanes, keys, kLanes, start, [&](Number tile, const Numbers &sofar) {
      const Number firstKey = window == 0 ? tile : greater(tile, oldest);
      const Number firstSlot = (pages + firstKey / kPageTokens).load() * kPageTokens + firstKey % kPageTokens;
      const Number count = lesser(keys, tile + kLanes) - firstKey;
      score(firstSlot, count);
      Numbers next = sofar;
      Numbers kept;
      for (int64_t head = 0; head < heads; ++head) {
        const Number scores = (weights + head * kLanes).load(kLanes);
        next[head] = greater(sofar[head], scores.largest());
        kept.push_back(exponential(sofar[head] - next[head]));
        const Number tileWeights = exponential(scores - next[head]);
        (weights + head * kLanes).store(tileWeights);
        next[heads + head] = sofar[heads + head] * kept.back() + tileWeights.sum();
      }
      weigh(firstSlot, count, kept);
      return next;
    });

    for (int64_t head = 0; head < heads; ++head) {
      const Pointer output = kernel.rowOf(kernel.pointers.output, token, firstHead + head);
      kernel.forVectors(valueWidth, [&](Number column, int64_t lanes) {
        (output + column).store((sums + head * valueWidth + column).load(lanes) / last[heads + head]);
      });
    }
  }

private:
  void score(Number firstSlot, Number count) {
    SmallVector<Pointer> queries;
    for (int64_t head = 0; head < heads; ++head) {
      queries.push_back(kernel.rowOf(kernel.pointers.query, token, firstHead + head));
      (weights + head * kLanes).store(kernel.real(kNoScore, kLanes));
    }
    repeat(count, [&](Number key) {
      const Pointer row = kernel.rowAt(kernel.pointers.cache, firstSlot + key, cachedHead);
      const Numbers products = kernel.sumVectors(kernel.spec.shape.keyWidth, heads, [&](Number column, int64_t lanes) {
        const Number entries = (row + column).load(lanes);
        return llvm::map_to_vector<4>(queries, [&](Pointer query) { return entries * (query + column).load(lanes); });
      });
      for (int64_t head = 0; head < heads; ++head)
        (weights + head * kLanes + key).store(products[head] * kernel.spec.scale);
    });
  }

  void weigh(Number firstSlot, Number count, const Numbers &kept) {
    const Pointer values = kernel.rowAt(kernel.pointers.cache, firstSlot, cachedHead) + kernel.spec.shape.valueOffset;
    kernel.forVectors(valueWidth, [&](Number column, int64_t lanes) {
      Numbers start;
      for (int64_t head = 0; head < heads; ++head)
        start.push_back((sums + head * valueWidth + column).load(lanes) * kept[head]);
      const Numbers added = loop(kernel.index(0), count, 1, start, [&](Number key, const Numbers &sofar) {
        const Number entries = (values + (key * kernel.pointers.cache.rows.getStride() + column)).load(lanes);
        Numbers next;
        for (int64_t head = 0; head < heads; ++head)
          next.push_back(sofar[head] + entries * (weights + head * kLanes + key).load());
        return next;
      });
      for (int64_t head = 0; head < heads; ++head)
        (sums + head * valueWidth + column).store(added[head]);
    });
  }

  Kernel<CpuAttentionSpec> &kernel;
  int64_t heads, valueWidth;
  Number token, firstHead, cachedHead;
  Pointer weights; ///< [heads, 16]: first the scores of a tile of keys, then their weights
  Pointer sums;    ///< [heads, value width]
};

} // namespace

void emit(Kernel<CpuAttentionSpec> &kernel) { AttentionEmitter(kernel).emit(); }

} // namespace mlac::cpu
