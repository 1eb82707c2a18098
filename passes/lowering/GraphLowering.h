#pragma once

#include "abi/Targets.h"
#include "dialects/model/Linear.h"
#include "passes/lowering/Declarations.h"

namespace mlac {

/// Lowers one graph to one program. This class places the values and lowers the ops that work row by row, which
/// are the same on every target. A subclass lowers the linears and the attention.
class GraphLowering {
public:
  GraphLowering(model::GraphOp graph, Declarations &declarations, plan::ShortChunksAttr shortChunks = nullptr);
  virtual ~GraphLowering() = default;

  mlir::LogicalResult run();

protected:
  /// A routing worked out in memory: [tokens, slots] of int32 and of f32.
  struct Routes {
    mlir::Value experts, weights;
  };
  /// The (token, slot) pairs sorted by expert, and cut into tiles that each have one expert.
  struct Tiles {
    mlir::Value order, table;
    llvm::SmallVector<mlir::AffineExpr, 2> bounds; ///< on their number
  };
  /// A routing for a kernel that works it out itself.
  struct Route {
    specs::Optional<specs::RoutingRule> rule;
    View logits;
    mlir::Value bias, table;
  };
  /// What every kernel for a linear does with its sums.
  struct LinearEnd {
    specs::Epilogue epilogue = {};
    mlir::Value bias = {};
    View residual = {}, output = {};
  };

  /// What an attention with a list of keys reads, beside its query and its history.
  struct Listed {
    specs::Optional<specs::KeyList> list = {};
    View recent = {};
    mlir::Value selection = {}, sinks = {};
  };

  virtual mlir::LogicalResult lowerLinear(model::AnyLinear op) = 0;
  /// A conversion to a quantised activation.
  virtual mlir::LogicalResult lowerRounding(model::ConvertOp op);
  virtual mlir::LogicalResult lowerAttention(model::AttentionOp op) = 0;
  virtual mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) = 0;

  template <class Spec> Call call(const Spec &spec, const Operands<Spec> &operands) const {
    Call made(context(), spec, operands);
    made.work.op = currentOp->getName().getStringRef();
    return made;
  }
  plan::LaunchOp launch(const Call &call);
  mlir::Value buffer(int64_t bytes);
  mlir::Value packed(mlir::Value weight, plan::Layout layout);
  /// Vectors and tables are small, so all are packed in f32 and kernels need not know their stored type. Null stays
  /// null.
  mlir::Value packedVector(mlir::Value weight);

  /// Empty for an optional operand that is absent.
  View viewOf(mlir::Value value) const { return value ? views.at(value) : View(); }
  /// `value` in rows of `element` with the full alignment, copied if it is not.
  View alignedView(mlir::Value value, mlir::Type element);
  /// Where the op that is being lowered must write `result`.
  View place(mlir::Value result);
  View allocate(model::Tensor type, RowSpace space, int64_t rows);
  /// Makes sure that the rows of `value` are in `to`, where they may have been written already.
  void keepRows(mlir::Value value, const View &to);
  mlir::AffineExpr rowCount(RowSpace space) const;
  bool takesPromptChunks() const { return shortChunks ? shortChunks.getDepth() > 0 : maxTokens > 1; }
  int64_t maxRows(RowSpace space) const {
    return space == RowSpace::Decodes && shortChunks ? shortChunks.getRows() : maxTokens;
  }

  static float limitOf(mlir::FloatAttr limit) { return limit ? limit.getValue().convertToFloat() : 0; }
  /// Names the kernel of a bare product, and counts its work.
  static void describeProduct(Call &call, model::Tensor weight, const View &output);
  LinearEnd endOf(model::AnyLinear op);
  void launchLinear(Call call, model::AnyLinear op);
  const specs::Optional<specs::RowCodes> &codesOf(mlir::Value history) const;
  specs::AttentionShape shapeOf(model::AttentionOp op) const;
  /// One launch for `result`, which is `residual` plus the heads of `parts`, and for a norm of it. `weights` are those
  /// of the heads, or null. Nothing where there is no such norm, or no such kernel.
  std::optional<Call> sumWithNorm(mlir::Value result, const View &parts, int64_t count, mlir::Value weights,
                                  const View &residual);
  /// Empty where it has no list.
  Listed listOf(model::AttentionOp op);
  /// Labels the launch, and counts its work.
  void describeAttention(Call &call, model::AttentionOp op, const specs::KeyList &list);
  /// Bounds a launch's blocks to none in a step with more than `most` of these `rows`, or with none.
  mlir::AffineExpr onlyUpTo(int64_t most, mlir::AffineExpr rows) const;
  /// Empty for a null `routing`.
  Route routeOf(mlir::Value routing);
  Routes routesOf(mlir::Value routing);
  /// Without a `routing`, each of the weight's matrices takes all rows in order, and there are only `bounds`.
  Tiles tilesOf(mlir::Value routing, model::Tensor weight, RowSpace space, int64_t tileRows);

  mlir::MLIRContext *context() const { return builder.getContext(); }
  mlir::ArrayAttr label(llvm::StringRef layer);
  mlir::ArrayAttr labelOfCache(mlir::Value history);

  model::GraphOp graph;
  const cuda::Architecture *const gpu; ///< null on the CPU
  const int64_t maxTokens;
  const plan::ShortChunksAttr shortChunks;
  const plan::StepSizes sizes;
  mlir::OpBuilder builder;

private:
  mlir::LogicalResult lower(mlir::Operation *op);
  mlir::LogicalResult noteRows(mlir::Operation *op);
  mlir::LogicalResult lowerOutput(model::OutputOp op);
  void lowerCollective(mlir::Operation *op);
  void lowerAppend(model::AppendOp op);
  void lowerEmbed(model::EmbedOp op);
  void lowerOutputRows(model::OutputRowsOp op);
  void lowerReshape(model::ReshapeOp op);
  void lowerConcat(model::ConcatOp op);
  /// Whether the RoPE that follows takes this norm of narrow heads on the way, which saves a launch.
  bool isLeftToRope(model::NormOp op);
  void lowerNorm(model::NormOp op);
  void lowerLayerNorm(model::LayerNormOp op);
  void lowerRope(model::RopeOp op);
  void lowerScale(model::ScaleOp op);
  void lowerPermute(model::PermuteOp op);
  void lowerPair(specs::PairOperation operation, mlir::Operation *op, mlir::FloatAttr limit = {});
  void lowerCombine(model::CombineOp op);
  plan::ExpertsOp placeExperts(mlir::Value routing);
  void lowerStart(model::StartOp op);
  void lowerWait(model::WaitOp op);
  void lowerStream(model::StreamOp op);
  void lowerReceive(model::ReceiveOp op);
  void lowerJoinStreams(model::JoinStreamsOp op);
  void lowerStreamMixture(model::StreamMixtureOp op);
  void lowerMixStreams(model::MixStreamsOp op);
  mlir::LogicalResult lowerCompress(model::CompressOp op);
  mlir::LogicalResult lowerSelect(model::SelectOp op);
  void rankRows(model::SelectOp op, const View &query, const specs::Ranking &ranking);
  mlir::LogicalResult checkCaches(model::AttentionOp op) const;

  View allocate(model::Tensor type, RowSpace space) { return allocate(type, space, maxRows(space)); }
  View destination(mlir::Value value);
  View cacheView(model::AppendOp op);
  View logitsView(model::Tensor type);
  View statesView(plan::ResultKind kind, model::Tensor type);
  Call copyCall(const View &from, int64_t fromWidth, const View &to, model::Tensor toType, specs::Gather gather);
  void copy(const View &from, model::Tensor fromType, const View &to, model::Tensor toType);
  /// Gives the spec the grid that makes the rows of `space`, each of `type`.
  template <class Spec> Call rowCall(Spec spec, const Operands<Spec> &operands, model::Tensor type, RowSpace space);
  Routes allocateRoutes(mlir::Value routing);
  Tiles tilesOf(mlir::Value routing, int64_t tileRows);

  Declarations &declarations;
  llvm::DenseMap<mlir::Value, View> views;
  llvm::DenseMap<mlir::Value, View> destinations; ///< chosen before the value's op is lowered
  model::RowSpaces spaces;
  llvm::DenseMap<mlir::Value, Routes> routes;
  llvm::DenseMap<mlir::Value, mlir::Value> places, pools; ///< of offloaded experts: by routing, and by weight
  llvm::DenseMap<mlir::Value, mlir::Value> selections;    ///< [tokens, rows] of slots
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, Tiles> tiles;
  mlir::Value logits;
  mlir::Operation *currentOp = nullptr;
};

} // namespace mlac
