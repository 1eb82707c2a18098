// Gives every weight and buffer its offset. Buffers that are never live together share memory.
#include "passes/PassBase.h"
#include "support/Arithmetic.h"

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

using Range = std::pair<int64_t, int64_t>; ///< of offsets: the start and the end

/// The lowest offset at which `next` misses all that is taken while it lives.
int64_t firstFit(const Lifetime &next, ArrayRef<SmallVector<Range>> takenByTime) {
  SmallVector<Range> taken;
  for (const int64_t time : llvm::seq_inclusive(next.first, next.last))
    llvm::append_range(taken, takenByTime[time]);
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
  std::vector<SmallVector<Range>> takenByTime(program.getBody()->getOperations().size());
  for (Lifetime &lifetime : lifetimes) {
    const int64_t offset = firstFit(lifetime, takenByTime);
    lifetime.buffer.setOffset(offset);
    for (const int64_t time : llvm::seq_inclusive(lifetime.first, lifetime.last))
      takenByTime[time].emplace_back(offset, offset + lifetime.bytes);
  }
}

struct PlanMemory : RecordedPass<impl::PlanMemoryBase<PlanMemory>> {
  LogicalResult transform(ModuleOp module) override {
    int64_t deviceBytes = 0, hostBytes = 0;
    for (WeightOp weight : module.getOps<WeightOp>()) {
      int64_t &offset = weight.getHost() ? hostBytes : deviceBytes;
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
