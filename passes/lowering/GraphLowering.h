#pragma once

#include "dialects/model/Linear.h"
#include "passes/lowering/Declarations.h"

#include "llvm/ADT/StringSet.h"

namespace mlac {

/// Lowers one graph to one program. This class places the values and lowers the ops that work row by row, which
/// are the same on every target. A subclass shapes the grids, and lowers the linears and the attention.
class GraphLowering {
public:
  GraphLowering(model::GraphOp graph, Declarations &declarations);
  virtual ~GraphLowering() = default;

  mlir::LogicalResult run();

protected:
  /// A routing worked out in memory: [tokens, slots] of int32 and of f32.
  struct Choices {
    mlir::Value experts, weights;
  };
  /// The (token, slot) pairs sorted by expert, and cut into tiles that each have one expert.
  struct Tiles {
    mlir::Value order, table;
    llvm::SmallVector<mlir::AffineExpr, 2> bounds; ///< on their number
  };

  /// Sets the threads and blocks of a kernel that makes `rows` rows of `type`, `lanes` neighbours at a time.
  virtual void shapeRowGrid(Call &call, mlir::AffineExpr rows, model::Tensor type, int64_t lanes) = 0;
  /// The same for "route", "sort" and "sample", which make one decision for each of `rows`.
  virtual void shapeDecisionGrid(Call &call, mlir::AffineExpr rows) = 0;
  virtual mlir::LogicalResult lowerLinear(model::AnyLinear op) = 0;
  virtual mlir::LogicalResult lowerAttention(model::AttentionOp op) = 0;
  virtual mlir::LogicalResult lowerExpandingAttention(model::ExpandingAttentionOp op) = 0;

  Call call(llvm::StringRef kind) const;
  plan::LaunchOp launch(const Call &call);
  mlir::Value buffer(int64_t bytes);
  mlir::Value packed(mlir::Value weight, plan::Layout layout);
  /// Vectors are small, so all are packed in f32 and kernels need not know their stored type.
  mlir::Value packedVector(mlir::Value weight);

  View viewOf(mlir::Value value) const { return views.at(value); }
  /// `value` in rows of `element` with the full alignment, copied if it is not.
  View alignedView(mlir::Value value, mlir::Type element);
  /// Where the op that is being lowered must write `result`.
  View place(mlir::Value result);
  View allocate(model::Tensor type, RowSpace space, int64_t rows);
  /// Makes sure that the rows of `value` are in `to`, where they may have been written already.
  void keepRows(mlir::Value value, const View &to);
  mlir::AffineExpr rowCount(RowSpace space) const;
  int64_t maxRows(RowSpace space) const {
    return space == kDecodeRows ? std::min<int64_t>(maxTokens, kMaxDecodes) : maxTokens;
  }

  /// The shapes and the output of a bare product, which all kernels for linears take alike.
  static void describeProduct(Call &call, model::Tensor weight, const View &output);
  /// The same, with the op's bias, gate and residual.
  void describeLinear(Call &call, model::AnyLinear op);
  /// The shapes, query and cache, which all kernels for attention take alike.
  void describeAttention(Call &call, model::AttentionOp op, const View &query);
  /// Adds the logits, and as the constant `rule` the rule that turns them into `routing`.
  void describeRoute(Call &call, mlir::Value routing);
  Choices choicesOf(mlir::Value routing);
  Tiles tilesOf(mlir::Value routing, int64_t tileRows);

  mlir::MLIRContext *context() const { return builder.getContext(); }
  mlir::ArrayAttr label(llvm::StringRef layer);

  model::GraphOp graph;
  const int64_t maxTokens;
  const plan::StepSizes sizes;
  mlir::OpBuilder builder;

private:
  mlir::LogicalResult lower(mlir::Operation *op);
  mlir::LogicalResult noteRows(mlir::Operation *op);
  mlir::LogicalResult lowerCache(model::CacheOp op);
  mlir::LogicalResult lowerOutput(model::OutputOp op);
  void lowerCollective(mlir::Operation *op);
  void lowerEmbed(model::EmbedOp op);
  void lowerOutputRows(model::OutputRowsOp op);
  void lowerReshape(model::ReshapeOp op);
  void lowerConcat(model::ConcatOp op);
  void lowerNorm(model::NormOp op);
  void lowerRope(model::RopeOp op);
  void lowerScale(model::ScaleOp op);
  void lowerPermute(model::PermuteOp op);
  void lowerPair(llvm::StringRef kind, mlir::Operation *op);
  void lowerCombine(model::CombineOp op);

  View allocate(model::Tensor type, RowSpace space) { return allocate(type, space, maxRows(space)); }
  View destination(mlir::Value value);
  View cacheView(model::CacheOp op);
  View logitsView(model::Tensor type);
  Call copyCall(const View &from, int64_t fromWidth, const View &to);
  void copy(const View &from, model::Tensor fromType, const View &to, model::Tensor toType);
  void launchRows(Call &call, model::Tensor type, RowSpace space);

  Declarations &declarations;
  llvm::DenseMap<mlir::Value, View> views;
  llvm::DenseMap<mlir::Value, View> destinations; ///< chosen before the value's op is lowered
  llvm::DenseMap<mlir::Value, RowSpace> spaces;
  llvm::DenseMap<mlir::Value, Choices> choices;
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, Tiles> tiles;
  llvm::StringSet<> cachesWritten;
  mlir::Value logits;
  mlir::Operation *currentOp = nullptr;
};

} // namespace mlac
