// Gives every weight and buffer its offset. Buffers that are never live together share memory.
#include "passes/PassBase.h"
#include "runtime/support/Arithmetic.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlac::plan;

namespace mlac {

#define GEN_PASS_DEF_PLANMEMORY
#include "passes/Passes.h.inc"

namespace {

struct Lifetime {
  BufferOp buffer;
  int64_t bytes = 0;
  int64_t first = 0, last = 0; ///< the launches that use it
  int64_t offset = 0;

  bool overlaps(const Lifetime &other) const { return first <= other.last && other.first <= last; }
};

/// A loop counts as one moment, since a turn may read what the turn before wrote.
SmallVector<Value> pointersUsedBy(Operation &op) {
  SmallVector<Value> pointers;
  op.walk([&](Operation *each) {
    if (isa<LaunchOp, AllReduceOp, AllGatherOp>(each))
      llvm::append_range(pointers, each->getOperands());
  });
  return pointers;
}

SmallVector<Lifetime> findLifetimes(ProgramOp program) {
  llvm::MapVector<Operation *, Lifetime> lifetimes;
  for (auto [time, op] : llvm::enumerate(*program.getBody()))
    for (const Value pointer : pointersUsedBy(op))
      if (auto buffer = dyn_cast<BufferOp>(rootOf(pointer).first)) {
        const auto now = static_cast<int64_t>(time);
        const Lifetime starting = {buffer, roundUp(buffer.getBytes(), kAlignment), now, now};
        lifetimes.insert({buffer, starting}).first->second.last = now;
      }
  return llvm::to_vector(llvm::make_second_range(lifetimes));
}

/// The lowest offset at which `next` misses all of `placed` that live at the same time.
int64_t firstFit(const Lifetime &next, ArrayRef<Lifetime> placed) {
  SmallVector<std::pair<int64_t, int64_t>> taken;
  for (const Lifetime &other : placed)
    if (other.overlaps(next))
      taken.emplace_back(other.offset, other.offset + other.bytes);
  llvm::sort(taken);
  int64_t offset = 0;
  for (const auto &[start, end] : taken) {
    if (offset + next.bytes <= start)
      break;
    offset = std::max(offset, end);
  }
  return offset;
}

/// The largest go first, and the small ones fill the gaps.
void placeBuffers(ProgramOp program) {
  SmallVector<Lifetime> lifetimes = findLifetimes(program);
  llvm::sort(lifetimes, [](const Lifetime &a, const Lifetime &b) {
    return a.bytes != b.bytes ? a.bytes > b.bytes : a.buffer->isBeforeInBlock(b.buffer);
  });
  for (auto [index, lifetime] : llvm::enumerate(lifetimes)) {
    lifetime.offset = firstFit(lifetime, ArrayRef(lifetimes).take_front(index));
    lifetime.buffer.setOffset(lifetime.offset);
  }
}

struct PlanMemory : RecordedPass<impl::PlanMemoryBase<PlanMemory>> {
  LogicalResult transform(ModuleOp module) override {
    int64_t offset = 0;
    for (WeightOp weight : module.getOps<WeightOp>()) {
      weight.setOffset(offset);
      offset += roundUp(weight.getBytes(), kAlignment);
    }
    for (const ProgramOp program : module.getOps<ProgramOp>())
      placeBuffers(program);
    return success();
  }
};

} // namespace
} // namespace mlac
