// Kernels compute in f32 and round as they store. This pass says what they round to.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/model/KernelLog.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_ASSIGNPRECISION
#include "passes/Passes.h.inc"

namespace {

void setElement(Value value, Type element) { value.setType(Tensor(value).withElement(element)); }

/// What a linear would have its input be, given that a norm keeps it within f16's range.
Type wantedFromNorm(AnyLinear linear, Builder builder) {
  const Tensor weight(linear.getWeight());
  if (linear.getPrecise())
    return builder.getF32Type();
  return !weight.isQuantised() && weight.getElementType().isF16() ? builder.getF16Type() : builder.getBF16Type();
}

/// A norm is cheap, so linears that want different types each get their own.
void specialiseNorm(NormOp norm) {
  OpBuilder builder(norm);
  llvm::SmallDenseMap<Type, Value> versions = {{norm.getType().getElementType(), norm.getResult()}};
  for (OpOperand &use : llvm::make_early_inc_range(norm->getUses())) {
    auto linear = dyn_cast<AnyLinear>(use.getOwner());
    if (!linear || use.getOperandNumber() != 0)
      continue;
    const Type element = wantedFromNorm(linear, builder);
    Value &version = versions[element];
    if (!version) {
      version = builder.clone(*norm)->getResult(0);
      setElement(version, element);
    }
    use.set(version);
  }
  if (norm->use_empty())
    norm.erase();
}

/// Tensor cores take a weight in the type of the input. An unquantised one is rounded to that as it is packed.
void matchWeightToInput(LinearOp linear) {
  OpBuilder builder(linear);
  const Tensor weight(linear.getWeight());
  const Type operand =
      linear.getInput().getType().getElementType().isF16() ? builder.getF16Type() : builder.getBF16Type();
  if (!linear.getPrecise() && !weight.isQuantised() && weight.getElementType() != operand)
    linear.getWeightMutable().set(
        DecodeOp::create(builder, linear.getLoc(), weight.withElement(operand), linear.getWeight()));
}

void narrowCache(AppendOp append) {
  OpBuilder builder(append);
  const Tensor narrow = Tensor(append.getRows()).withElement(builder.getBF16Type());
  if (soleProducer<ConcatOp>(append.getRows()) || soleProducer<CompressOp>(append.getRows()))
    append.getRows().setType(narrow);
  else if (append.getRows().getType() != narrow)
    append.getRowsMutable().set(ConvertOp::create(builder, append.getLoc(), narrow, append.getRows()));
}

void narrowForTensorCores(GraphOp graph) {
  const DenseSet<Value> fullPrecision = PrecisionConstraints(*graph.getBody()).solve();
  for (Operation &op : *graph.getBody())
    for (const Value result : op.getResults())
      if (isActivation(result.getType()) && !fullPrecision.contains(result))
        setElement(result, BFloat16Type::get(graph.getContext()));
  for (const NormOp norm : llvm::make_early_inc_range(graph.getOps<NormOp>()))
    specialiseNorm(norm);
  for (const LinearOp linear : graph.getOps<LinearOp>())
    matchWeightToInput(linear);
}

/// absorb-mla decodes a 4-bit matrix and cuts it into heads. Where it only takes whole rows, they can stay in 4 bits.
LogicalResult keepFourBits(LinearOp op) {
  auto rows = op.getWeight().getDefiningOp<TakeRowsOp>();
  auto heads = rows ? rows.getInput().getDefiningOp<SplitOp>() : nullptr;
  auto decoded = heads && heads.getAxis() == Axis::Rows ? heads.getInput().getDefiningOp<DecodeOp>() : nullptr;
  if (!decoded || !globsForcingFallback(op).empty())
    return failure();
  const Tensor stored(decoded.getInput());
  const auto asStored = [&](Tensor type) -> Tensor {
    return RankedTensorType::get(type.getShape(), stored.getElementType(), stored.getEncoding());
  };
  if (!stored.hasFourBits() || cpuTileRule().violation(asStored(op.getWeight())))
    return failure();

  IRRewriter rewriter(op);
  const Value stack = SplitOp::create(rewriter, op.getLoc(), asStored(heads.getType()), Axis::Rows, decoded.getInput());
  Linear linear(op);
  linear.opName = TiledLinearOp::getOperationName();
  linear.weight = TakeRowsOp::create(rewriter, op.getLoc(), asStored(op.getWeight()), stack, rows.getFirst());
  rewriter.replaceOp(op, linear.build(rewriter, op.getLoc()));
  return success();
}

/// Decoding is bound by the bytes that it reads. The head and the absorbed matrices would be a third of them.
void narrowForCpu(LinearOp linear) {
  constexpr int64_t kHeadGroup = 128;
  OpBuilder builder(linear);
  const Tensor weight(linear.getWeight());
  if (isLogits(linear.getOutput()) && !weight.isQuantised() && !linear.getPrecise()) {
    const auto bytes = RankedTensorType::get(
        weight.getShape(), builder.getF32Type(),
        EncodingAttr::get(builder.getContext(), Coding::Int8, std::min(kHeadGroup, weight.columns())));
    linear.getWeightMutable().set(QuantiseOp::create(builder, linear.getLoc(), bytes, linear.getWeight()));
  } else if (weight.isStack() && !linear.getRouting() && failed(keepFourBits(linear))) {
    matchWeightToInput(linear);
  }
}

struct AssignPrecision : RecordedPass<impl::AssignPrecisionBase<AssignPrecision>> {
  LogicalResult transform(ModuleOp module) override {
    const OptionsAttr options = optionsOf(module);
    for (GraphOp graph : module.getOps<GraphOp>()) {
      if (options.getTarget() == Target::Cuda)
        narrowForTensorCores(graph);
      else if (options.getPrecision() == Precision::Fast)
        llvm::for_each(llvm::make_early_inc_range(graph.getOps<LinearOp>()), narrowForCpu);
      if (options.getPrecision() == Precision::Fast)
        for (const AppendOp append : graph.getOps<AppendOp>())
          narrowCache(append);
    }
    return success();
  }
};

} // namespace
} // namespace mlac
