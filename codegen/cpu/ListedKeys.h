// Where the keys of a token's list lie. abi/AttentionSpecs.h describes the list.
#pragma once

#include "codegen/cpu/KernelBuilder.h"

namespace mlac::cpu {

/// How many keys a token sees, with or without a list.
inline Number keysSeenBy(KernelBuilder &kernel, const specs::Optional<specs::KeyList> &list, Number token) {
  const Number seen = kernel.positionOf(token) + 1;
  if (!list.exists)
    return seen;
  const Number rows = list.tokensPerRow == 0 ? kernel.index(0) : seen / list.tokensPerRow;
  return lesser(seen, list.recent) + (list.selected == 0 ? rows : lesser(rows, list.selected));
}

class ListedKeys {
public:
  ListedKeys(auto &kernel, Number token)
      : kernel(kernel), list(kernel.spec.list), pointers(kernel.pointers), token(token),
        seen(kernel.positionOf(token) + 1), recentKeys(lesser(seen, list.recent)),
        chunk(kernel.chunkOf(pointers.cache, token)),
        recentChunk(list.recent == 0 ? chunk : kernel.chunkOf(pointers.recent, token)) {}

  Pointer makeTable(int64_t keys) const { return kernel.stackArray(kernel.builder.getI64Type(), keys); }

  /// Notes where one cached head has the `count` keys from `first` on.
  void fill(Pointer table, Number first, Number count, Number head) const {
    repeat(count, [&](Number index) {
      const Number own = first + index - recentKeys;
      if (list.recent > 0)
        onlyIf(own < 0, [&] {
          (table + index).storePointer(kernel.rowAt(pointers.recent, recentChunk.slotOf(seen + own), head));
        });
      if (list.tokensPerRow > 0)
        onlyIf(own > -1, [&] { (table + index).storePointer(kernel.rowAt(pointers.cache, slotOf(own), head)); });
    });
  }

  Pointer rowIn(Pointer table, Number index) const {
    return (table + index).loadPointer(pointers.cache.rows.getElement());
  }

private:
  Number slotOf(Number own) const {
    return list.selected == 0 ? chunk.slotOf(own, list.tokensPerRow)
                              : (kernel.ints(pointers.selection) + (token * list.selected + own)).load();
  }

  KernelBuilder &kernel;
  const specs::KeyList &list;
  const specs::CpuAttentionPointers<ArgumentTo> &pointers;
  Number token, seen, recentKeys;
  Chunk chunk, recentChunk;
};

} // namespace mlac::cpu
