#include "passes/PassBase.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace mlac {

#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

void registerPasses() { registerMlacPasses(); }

SmallVector<std::unique_ptr<Pass>> createPipeline(model::OptionsAttr options) {
  SmallVector<std::unique_ptr<Pass>> passes;
  if (options.getRanks() > 1)
    passes.push_back(createShard());
  if (options.getAbsorb())
    passes.push_back(createAbsorbMla());
  if (options.getQuantise())
    passes.push_back(createQuantiseWeights());
  if (options.getCacheType() == model::CacheType::Fp8)
    passes.push_back(createEncodeCaches());
  passes.push_back(createSelectKernels());
  passes.push_back(createJoinLinears());
  passes.push_back(createAssignPrecision());
  passes.push_back(createSplitPrograms());
  if (options.offloads())
    passes.push_back(createOffloadExperts());
  passes.push_back(createExpandPrompts());
  passes.push_back(createFuse());
  if (options.getActivations() == model::Activations::Fp8)
    passes.push_back(createRoundActivations());
  passes.push_back(createLowerToPlan());
  passes.push_back(createMergeLaunches());
  passes.push_back(createPlanMemory());
  return passes;
}

SmallVector<StringRef> passesRunOn(ModuleOp module) {
  const auto names = module->getAttrOfType<ArrayAttr>(model::kPassesName);
  return names ? SmallVector<StringRef>(names.getAsValueRange<StringAttr>()) : SmallVector<StringRef>();
}

void recordPass(ModuleOp module, StringRef name) {
  SmallVector<StringRef> names = passesRunOn(module);
  names.push_back(name);
  module->setAttr(model::kPassesName, Builder(module).getStrArrayAttr(names));
}

bool hasOnly(Operation *op, unsigned operands, ArrayRef<StringAttr> known) {
  return op->getNumOperands() <= operands && llvm::all_of(op->getAttrDictionary(), [&](NamedAttribute attribute) {
           return llvm::is_contained(known, attribute.getName());
         });
}

bool isBareProduct(model::LinearOp op) {
  return hasOnly(op, 2, {op.getLayersAttrName(), op.getOperandSegmentSizesAttrName()});
}

LogicalResult rewriteGreedily(Operation *root, RewritePatternSet patterns) {
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  if (failed(applyPatternsGreedily(root, std::move(patterns), config)))
    return root->emitError("the rewrites do not come to an end");
  return success();
}

} // namespace mlac
