// A launch costs microseconds however little it does, so small independent ones share a grid.
#include "passes/PassBase.h"
#include "runtime/Step.h"

using namespace mlir;
using namespace mlac::plan;

namespace mlac {

#define GEN_PASS_DEF_MERGELAUNCHES
#include "passes/Passes.h.inc"

namespace {

class Merger {
public:
  Merger(ProgramOp program, const SymbolTable &symbols) : program(program), symbols(symbols) {}

  void run() {
    for (Operation &op : llvm::make_early_inc_range(*program.getBody())) {
      auto launch = dyn_cast<LaunchOp>(op);
      if (isa<TogetherOp, ForPiecesOp, AllReduceOp, AllGatherOp>(op) || (launch && !canJoin(launch)))
        closeGroup();
      if (launch)
        group.push_back(launch);
    }
    closeGroup();
  }

private:
  KernelOp kernelOf(LaunchOp launch) const { return symbols.lookup<KernelOp>(launch.getKernel()); }

  /// All parts get the registers and shared memory of the largest. With many tokens that would slow the small ones
  /// by more than a launch; with one, every block has an SM to itself.
  bool isMergeable(LaunchOp launch) {
    const StringRef kind = kernelOf(launch).getKind();
    return llvm::is_contained({"copy", "norm", "rope", "add", "swiglu", "matvec"}, kind);
  }

  bool canJoin(LaunchOp launch) {
    size_t pointers = launch.getNumOperands();
    for (LaunchOp member : group) {
      pointers += member.getNumOperands();
      if (!isMergeable(member) || kernelOf(member).getThreads() != kernelOf(launch).getThreads() ||
          dependsOn(launch, member))
        return false;
    }
    return isMergeable(launch) && group.size() < kMaxParts && pointers <= kMaxPointers;
  }

  void closeGroup() {
    if (group.size() > 1) {
      OpBuilder builder(group.back());
      Block &body = TogetherOp::create(builder, group.back().getLoc()).getRegion().emplaceBlock();
      for (const LaunchOp member : group)
        member->moveBefore(&body, body.end());
    }
    group.clear();
  }

  ProgramOp program;
  const SymbolTable &symbols;
  SmallVector<LaunchOp> group;
};

struct MergeLaunches : RecordedPass<impl::MergeLaunchesBase<MergeLaunches>> {
  LogicalResult transform(ModuleOp module) override {
    if (model::optionsOf(module).getTarget() != model::Target::Cuda)
      return success();
    const SymbolTable symbols(module);
    for (const ProgramOp program : module.getOps<ProgramOp>())
      Merger(program, symbols).run();
    return success();
  }
};

} // namespace
} // namespace mlac
