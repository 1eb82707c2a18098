#include "codegen/weights/WeightFile.h"

#include "codegen/weights/Packing.h"
#include "support/Parallel.h"

#include <atomic>

using namespace mlir;
using namespace mlac::plan;

namespace mlac {
namespace {

/// The widest rows that folding the weight holds.
int64_t widestRows(WeightOp weight) {
  int64_t columns = model::Tensor(weight.getValue()).columns();
  for (model::ShardOp shard : weight.getOps<model::ShardOp>())
    columns = std::max(columns, model::Tensor(shard.getInput()).columns());
  return columns;
}

/// A packed weight, cut into pieces that stay in a core's cache.
class Pieces {
public:
  explicit Pieces(WeightOp weight)
      : weight(weight), type(weight.getValue()), geometry(geometryOf(weight.getLayout(), type)),
        pieceRows(roundUp(divideUp(kPieceWeights, widestRows(weight)), kFragmentRows)),
        perMatrix(divideUp(type.rows(), pieceRows)) {}

  int64_t count() const { return perMatrix * type.matrices(); }

  /// Returns the bytes that it wrote to each file.
  int64_t write(int64_t index, const WeightSource &source, std::span<const File *const> files) const {
    WeightOp op = weight;
    const int64_t matrix = index / perMatrix;
    const int64_t firstRow = index % perMatrix * pieceRows;
    const int64_t rows = std::min(pieceRows, type.rows() - firstRow);
    const int64_t start = op.getOffset().value_or(0) + matrix * geometry.matrixBytes();
    const int64_t band = firstRow / geometry.bandRows;

    Folding folding = {source};
    PackedBands packed;
    for (const File *file : files) {
      if (folding.rank == 0 || !op.getOps<model::ShardOp>().empty())
        packed = packBands(foldRows(op.getValue(), matrix, firstRow, rows, folding), op.getLayout(), type);
      file->write(start + band * geometry.valueBytes, packed.values);
      file->write(start + geometry.bands * geometry.valueBytes + band * geometry.groupBytes, packed.groups);
      ++folding.rank;
    }
    return std::ssize(packed.values) + std::ssize(packed.groups);
  }

private:
  static constexpr int64_t kPieceWeights = 1 << 19;

  WeightOp weight;
  model::Tensor type;
  Geometry geometry;
  int64_t pieceRows, perMatrix;
};

} // namespace

void writeWeights(ModuleOp module, bool ofHost, const WeightSource &source, std::span<const File *const> files,
                  const Progress &progress) {
  std::vector<Pieces> weights;
  std::vector<int64_t> starts = {0}; // the number of each weight's first piece
  int64_t totalBytes = 0;
  for (WeightOp weight : module.getOps<WeightOp>()) {
    if (weight.getHost() != ofHost)
      continue;
    starts.push_back(starts.back() + weights.emplace_back(weight).count());
    totalBytes += weight.getBytes();
  }

  // Each thread holds a few copies of a piece, of up to 5 MiB for the widest models.
  constexpr int kMaxThreads = 32;
  std::atomic<int64_t> written = 0;
  parallelFor(starts.back(), std::min(availableThreads(), kMaxThreads), [&](int64_t piece, int) {
    const auto weight = llvm::upper_bound(starts, piece) - starts.begin() - 1;
    progress(ofHost ? "Packing experts" : "Packing weights",
             written += weights[weight].write(piece - starts[weight], source, files), totalBytes);
  });
}

} // namespace mlac
