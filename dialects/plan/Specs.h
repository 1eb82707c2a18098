// The kernel specs of abi/, as a plan.kernel holds them.
#pragma once

#include "abi/CpuSpecs.h"
#include "abi/OffloadSpecs.h"
#include "abi/Redraw.h"
#include "abi/RowSpecs.h"
#include "abi/SparseSpecs.h"
#include "dialects/model/Shapes.h"
#include "dialects/plan/Plan.h"

#include <variant>

namespace mlac::plan {

/// Every template that a plan.kernel can name.
using AnySpec =
    std::variant<specs::CopySpec, specs::ScaleSpec, specs::PermuteSpec, specs::PairwiseSpec, specs::CombineSpec,
                 specs::NormSpec, specs::SumNormSpec, specs::RoundRowsSpec, specs::LayerNormSpec, specs::RopeSpec,
                 specs::JoinStreamsSpec, specs::StreamMixtureSpec, specs::MixStreamsSpec, specs::EncodeRowsSpec,
                 specs::DecodeRowsSpec, specs::CompressSpec, specs::IndexScoresSpec, specs::IndexMergeSpec,
                 specs::RouteSpec, specs::SortSpec, specs::SampleSpec, specs::RedrawSpec, specs::StartSpec,
                 specs::WaitSpec, specs::CollectSpec, specs::RepackSpec, specs::RouterSpec, specs::MmaRouterSpec,
                 specs::SumSplitsSpec, specs::MatvecSpec, specs::MatmulSpec, specs::HopperMatmulSpec,
                 specs::ScheduleSpec, specs::AttentionSpec, specs::MergeSpec, specs::MergeTokensSpec,
                 specs::MergeUnitsSpec, specs::CpuLinearSpec, specs::RoundToBytesSpec, specs::CpuAttentionSpec,
                 specs::LatentAttentionSpec, specs::LatentMergeSpec>;

/// A member's name in C++, and in the IR.
struct FieldName {
  std::string camelCase, snakeCase;
};
/// Takes apart a list that MLAC_FIELDS or MLAC_ENUM has made.
std::vector<FieldName> splitNames(llvm::StringRef list);

/// Calls `visit(name, member)` for each member of a struct with MLAC_FIELDS.
template <class Struct, class Visit> void forEachField(Struct &fields, Visit visit) {
  Struct::visitFields(fields, [&](const char *list, auto &...members) {
    static const std::vector<FieldName> names = splitNames(list);
    auto name = names.begin();
    (visit(*name++, members), ...);
  });
}

template <class T, class Visit> void forEachField(specs::Optional<T> &fields, Visit visit) {
  forEachField(static_cast<T &>(fields), visit);
}
template <class T, class Visit> void forEachField(const specs::Optional<T> &fields, Visit visit) {
  forEachField(static_cast<const T &>(fields), visit);
}

template <class T> constexpr bool kIsOptional = false;
template <class T> constexpr bool kIsOptional<specs::Optional<T>> = true;

specs::Element elementOf(mlir::Type type);
mlir::Type typeOf(mlir::MLIRContext *context, specs::Element element);

mlir::DictionaryAttr constantsOf(mlir::MLIRContext *context, const AnySpec &spec);
/// Reports a template or a constant that is unknown, missing or out of range.
mlir::FailureOr<AnySpec> readSpec(KernelOp kernel);
/// Of a kernel that has been verified.
AnySpec specOf(KernelOp kernel);

/// In a block on a GPU. 1 for a template that only the CPU has.
int64_t threadsOf(const AnySpec &spec);
/// Whether `weight` is what the kernel takes its pointer `weights` for.
bool describes(const AnySpec &spec, model::Tensor weight);

struct SpecPointer {
  FieldName name;
  bool isWritten = false;
};
/// Those that a launch must give, in the spec's order.
llvm::SmallVector<SpecPointer> pointersOf(const AnySpec &spec);

} // namespace mlac::plan
