// A launch costs microseconds however little it does, so small independent ones share a grid.
#include "dialects/plan/Specs.h"
#include "passes/PassBase.h"
#include "passes/lowering/Sites.h"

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
  /// The kernel's threads, or 0 where it keeps to itself. All parts get the registers and shared memory of the largest.
  /// With many tokens that would slow the small ones by more than a launch; with few, every block has an SM to itself.
  int64_t mergingThreads(LaunchOp launch) {
    const auto [entry, isNew] = threads.try_emplace(launch.getKernelAttr());
    if (!isNew)
      return entry->second;
    const AnySpec spec = specOf(symbols.lookup<KernelOp>(launch.getKernel()));
    const int64_t maxTokens = program.getMaxTokens();
    const auto isSmall = [&]<class Spec>(const Spec &each) {
      // A product of experts may rely on the one before it having waited. The tuner times each variant by itself.
      if constexpr (std::is_same_v<Spec, specs::MatmulSpec>)
        return maxTokens <= 128 && each.slots == 0 && !launch->hasAttr(kSiteName);
      if constexpr (std::is_same_v<Spec, specs::MatvecSpec>)
        return !each.rule.exists;
      if constexpr (llvm::is_one_of<Spec, specs::RouterSpec, specs::MmaRouterSpec>::value)
        return maxTokens <= 256;
      return llvm::is_one_of<Spec, specs::CopySpec, specs::NormSpec, specs::LayerNormSpec, specs::RopeSpec,
                             specs::PairwiseSpec, specs::JoinStreamsSpec, specs::StreamMixtureSpec>::value;
    };
    return entry->second = std::visit(isSmall, spec) ? threadsOf(spec) : 0;
  }

  bool canJoin(LaunchOp launch) {
    size_t pointers = launch.getNumOperands();
    for (const LaunchOp member : group) {
      pointers += member->getNumOperands();
      if (mergingThreads(member) != mergingThreads(launch) || dependsOn(launch, member))
        return false;
    }
    return mergingThreads(launch) != 0 && group.size() < kMaxParts && pointers <= kMaxPointers;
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
  llvm::DenseMap<Attribute, int64_t> threads;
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
