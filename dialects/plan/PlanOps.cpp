// The plan dialect's verifiers and queries.
#include "dialects/plan/Layouts.h"
#include "dialects/plan/Specs.h"
#include "dialects/plan/WorkAttribute.h"
#include "runtime/artifact/Formula.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;

namespace mlac::plan {
namespace {

bool isIdentifier(StringRef name) {
  return !name.empty() && llvm::isLower(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isLower(c) || llvm::isDigit(c) || c == '_'; });
}

bool isFloatType(Type type) { return type.isF32() || type.isF16() || type.isBF16(); }

bool sharesRoot(ValueRange first, ValueRange second) {
  return llvm::any_of(first, [&](Value a) {
    return llvm::any_of(second, [&](Value b) { return rootOf(a).first == rootOf(b).first; });
  });
}

bool isOfStepSizes(AffineMap map) {
  return map.getNumDims() == 0 && map.getNumSymbols() == kStepSizeNames.size() && map.getNumResults() > 0;
}

template <class Op> LogicalResult verifyCollective(Op op) {
  if (!isOfStepSizes(op.getRows()))
    return op.emitOpError("needs at least one expression of the step's sizes for its rows");
  if (isa_and_present<AddressOp>(rootOf(op.getPointer()).first))
    return op.emitOpError("cannot write to a weight");
  return success();
}

/// The runtime has one list of groups for all programs.
LogicalResult verifyCacheGroups(Block &module) {
  std::map<int64_t, CacheOp> firsts;
  for (ProgramOp program : module.getOps<ProgramOp>())
    for (CacheOp cache : program.getOps<CacheOp>()) {
      CacheOp first = firsts.try_emplace(cache.getGroup(), cache).first->second;
      if (cache.getWindow() != first.getWindow() || cache.getTokensPerRow() != first.getTokensPerRow())
        return cache.emitOpError("has another policy than ") << first.getNameAttr() << ", which is in the same group";
    }
  int64_t next = 0;
  bool followsWindow = false;
  for (auto [group, cache] : firsts) {
    if (group != next)
      return cache.emitOpError("is in group ") << group << ", and no cache is in group " << next;
    if (followsWindow && cache.getWindow() == 0)
      return cache.emitOpError("keeps all rows, and so must come before the groups with a window");
    followsWindow = cache.getWindow() != 0;
    ++next;
  }
  return success();
}

/// Holds a program's launches against their kernels' specs. Each layer launches the same kernels, so each is read once.
class LaunchChecker {
public:
  LaunchChecker(SymbolTableCollection &symbols, ProgramOp program)
      : symbols(symbols.getSymbolTable(program->getParentOp())) {}

  LogicalResult check(LaunchOp launch) {
    auto kernel = symbols.lookup<KernelOp>(launch.getKernelAttr().getAttr());
    if (!kernel)
      return launch.emitOpError("finds no kernel ") << launch.getKernelAttr();
    const AnySpec &spec = specOf(kernel);
    if (checkedNames.insert({kernel, launch.getReadNames(), launch.getWriteNames()}).second &&
        (failed(checkNames(launch, spec, /*written=*/false)) || failed(checkNames(launch, spec, /*written=*/true))))
      return failure();
    if (auto together = dyn_cast<TogetherOp>(launch->getParentOp());
        together && threads.try_emplace(together, threadsOf(spec)).first->second != threadsOf(spec))
      return together.emitOpError("needs kernels with equal numbers of threads");
    if (const FlatSymbolRefAttr name = launch.getStartsAttr())
      if (auto host = symbols.lookup<ProgramOp>(name.getAttr()); !host || !host.getHost())
        return launch.emitOpError("finds no host's program ") << name;
    if (const FlatSymbolRefAttr name = launch.getStreamsAttr(); name && !symbols.lookup<ExpertsOp>(name.getAttr()))
      return launch.emitOpError("finds no experts ") << name;
    return checkWeights(launch, spec);
  }

private:
  const AnySpec &specOf(KernelOp kernel) {
    const auto [entry, isNew] = specs.try_emplace(kernel);
    if (isNew)
      entry->second = plan::specOf(kernel);
    return entry->second;
  }

  static LogicalResult checkNames(LaunchOp launch, const AnySpec &spec, bool written) {
    const auto given =
        llvm::to_vector((written ? launch.getWriteNames() : launch.getReadNames()).getAsValueRange<StringAttr>());
    SmallVector<std::string> wanted;
    for (const SpecPointer &pointer : pointersOf(spec))
      if (pointer.isWritten == written)
        wanted.push_back(pointer.name.snakeCase);
    if (std::is_permutation(given.begin(), given.end(), wanted.begin(), wanted.end()))
      return success();
    return launch.emitOpError(written ? "writes (" : "reads (")
           << llvm::join(given, ", ") << "), and its kernel takes (" << llvm::join(wanted, ", ") << ")";
  }

  /// A kernel that took a matrix for another shape would read past it.
  LogicalResult checkWeights(LaunchOp launch, const AnySpec &spec) const {
    for (auto [name, pointer] : llvm::zip(launch.getReadNames().getAsValueRange<StringAttr>(), launch.getReads())) {
      auto address = name == "weights" ? pointer.getDefiningOp<AddressOp>() : nullptr;
      auto weight = address ? symbols.lookup<WeightOp>(address.getWeightAttr().getAttr()) : nullptr;
      if (weight && !describes(spec, weight.getValue()))
        return launch.emitOpError("has a kernel whose depth, channels or group are not those of ")
               << weight.getValue().getType();
    }
    return success();
  }

  const SymbolTable &symbols;
  llvm::DenseMap<Operation *, AnySpec> specs;
  llvm::DenseMap<Operation *, int64_t> threads;
  llvm::DenseSet<std::tuple<Operation *, Attribute, Attribute>> checkedNames;
};

} // namespace

StepSizes::StepSizes(MLIRContext *context) {
  bindSymbols(context, tokens, sequences, decodes, outputs, processors, piecePages, decodeRows);
}

AffineMap StepSizes::leastOf(ArrayRef<AffineExpr> bounds) const {
  return AffineMap::get(0, kStepSizeNames.size(), bounds, tokens.getContext());
}

std::pair<Operation *, int64_t> rootOf(Value pointer) {
  int64_t bytes = 0;
  while (auto offset = pointer.getDefiningOp<OffsetOp>()) {
    bytes += offset.getBytes();
    pointer = offset.getBase();
  }
  return {pointer.getDefiningOp(), bytes};
}

SmallVector<LaunchOp> partsOf(Operation *op) {
  if (auto together = dyn_cast<TogetherOp>(op))
    return llvm::to_vector(together.getOps<LaunchOp>());
  if (auto launch = dyn_cast<LaunchOp>(op))
    return {launch};
  return {};
}

// Each value is written once, so two writes to one buffer are to different parts of it.
bool dependsOn(LaunchOp later, LaunchOp earlier) {
  return sharesRoot(later.getReads(), earlier.getWrites()) || sharesRoot(later.getWrites(), earlier.getReads());
}

LogicalResult RowsAttr::verify(function_ref<InFlightDiagnostic()> emitError, Type element, int64_t stride,
                               int64_t headStride, int64_t align, int64_t group) {
  if (!isFloatType(element))
    return emitError() << "rows hold f32, f16 or bf16, not " << element;
  if (align < 1 || !llvm::isUInt<31>(stride) || !llvm::isUInt<31>(headStride) || stride % align != 0 ||
      headStride % align != 0)
    return emitError() << "the strides " << stride << " and " << headStride << " must be multiples of the alignment "
                       << align;
  if (group < specs::kNotCached || group > 255)
    return emitError() << "there is no cache group " << group;
  return success();
}

Value WeightOp::getValue() { return cast<YieldOp>(getBody()->getTerminator()).getValue(); }

int64_t WeightOp::getBytes() {
  const model::Tensor type(getValue());
  return type.matrices() * geometryOf(getLayout(), type).matrixBytes();
}

LogicalResult WeightOp::verifyRegions() {
  if (!isa<YieldOp>(getBody()->back()))
    return emitOpError("must end in plan.yield");
  for (Operation &op : getBody()->without_terminator())
    if (!model::isWeightOp(&op))
      return op.emitOpError("cannot be folded into the packed file");
  const model::Tensor type(getValue());
  if (getLayout() == Layout::Plain && type.isQuantised())
    return emitOpError("cannot keep a quantised weight in the plain layout");
  if (getLayout() == Layout::Fragments && type.coding() == Coding::Int8)
    return emitOpError("cannot keep int8 in tensor-core fragments");
  if (getLayout() == Layout::Fragments && !type.isQuantised() && type.getElementType().isF32())
    return emitOpError("cannot keep f32 in tensor-core fragments");
  if (getOffset().value_or(0) % kAlignment != 0)
    return emitOpError("needs an offset that is a multiple of ") << kAlignment;
  return success();
}

LogicalResult KernelOp::verify() {
  if (!isIdentifier(getSymName()))
    return emitOpError("needs a name that is a lower-case identifier");
  return success(succeeded(verifyWork(*this)) && succeeded(readSpec(*this)));
}

LogicalResult ProgramOp::verifyRegions() {
  if (const ShortChunksAttr chunks = getShortChunksAttr();
      chunks && (chunks.getRows() < 1 || chunks.getTokens() < 1 || chunks.getDepth() < 0 ||
                 std::max({chunks.getRows(), chunks.getTokens(), chunks.getDepth()}) > getMaxTokens()))
    return emitOpError("needs short chunks whose sizes are within its own");
  for (Operation &op : *getBody())
    if (op.getDialect() != (*this)->getDialect())
      return op.emitOpError("cannot stand in a plan.program");
  return success();
}

LogicalResult AddressOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<WeightOp>(*this, getWeightAttr()))
    return emitOpError("finds no packed weight ") << getWeightAttr();
  return success();
}

LogicalResult ExpertsOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getStacks().empty() || getStacks().size() != getRepack().size())
    return emitOpError("needs one or more stacks, each with a kernel");
  std::optional<int64_t> experts;
  for (const auto [stack, repack] :
       llvm::zip(getStacks().getAsRange<SymbolRefAttr>(), getRepack().getAsRange<SymbolRefAttr>())) {
    auto weight = symbols.lookupNearestSymbolFrom<WeightOp>(*this, stack);
    const int64_t matrices = weight ? model::Tensor(weight.getValue()).matrices() : 0;
    if (!weight || !weight.getHost() || weight.getLayout() != Layout::Strips || experts.value_or(matrices) != matrices)
      return emitOpError("needs host weights in strips with a matrix for each expert, which ") << stack << " is not";
    experts = matrices;
    auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(*this, repack);
    if (!kernel || kernel.getKind() != specs::RepackSpec::kName || !describes(specOf(kernel), weight.getValue()))
      return emitOpError("needs a kernel that repacks ") << stack << ", which " << repack << " is not";
  }
  return success();
}

LogicalResult PoolOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto experts = symbols.lookupNearestSymbolFrom<ExpertsOp>(*this, getExpertsAttr());
  if (!experts || std::cmp_greater_equal(getStack(), experts.getStacks().size()))
    return emitOpError("finds no stack ") << getStack() << " of " << getExpertsAttr();
  return success();
}

LogicalResult PlacesOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!symbols.lookupNearestSymbolFrom<ExpertsOp>(*this, getExpertsAttr()))
    return emitOpError("finds no experts ") << getExpertsAttr();
  return success();
}

LogicalResult OffsetOp::verify() {
  const auto [root, bytes] = rootOf(getPointer());
  if (auto buffer = dyn_cast_if_present<BufferOp>(root); buffer && bytes >= buffer.getBytes())
    return emitOpError("points ") << bytes << " bytes into a buffer of " << buffer.getBytes();
  return success();
}

SmallVector<StringRef> LaunchOp::getPointerNames() {
  SmallVector<StringRef> names(getReadNames().getAsValueRange<StringAttr>());
  llvm::append_range(names, getWriteNames().getAsValueRange<StringAttr>());
  return names;
}

LogicalResult LaunchOp::verify() {
  if (!isOfStepSizes(getBlocks()))
    return emitOpError("needs at least one expression of the step's sizes for its blocks");
  if (getReadNames().size() != getReads().size() || getWriteNames().size() != getWrites().size() ||
      getNumOperands() > kMaxPointers)
    return emitOpError("takes up to ") << kMaxPointers << " pointers, each with a name";
  llvm::StringSet<> seen;
  for (const StringRef name : getPointerNames())
    if (!isIdentifier(name) || !seen.insert(name).second)
      return emitOpError("needs a lower-case name of its own for each pointer, not '") << name << "'";
  if (llvm::any_of(getWrites(), [](Value pointer) { return isa_and_present<AddressOp>(rootOf(pointer).first); }))
    return emitOpError("cannot write to a weight");
  return success();
}

LogicalResult ProgramOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Block &module = *(*this)->getBlock();
  if (*module.op_begin<ProgramOp>() == *this && failed(verifyCacheGroups(module)))
    return failure();
  if (getHost() && !symbols.lookupNearestSymbolFrom<ExpertsOp>(module.getParentOp(), getHostAttr()))
    return emitOpError("finds no experts ") << getHostAttr();
  LaunchChecker checker(symbols, *this);
  return failure(walk([&](LaunchOp launch) { return WalkResult(checker.check(launch)); }).wasInterrupted());
}

LogicalResult AllReduceOp::verify() {
  if (getStride() % 4 != 0)
    return emitOpError("needs rows of whole f32 values, not of ") << getStride() << " bytes";
  return verifyCollective(*this);
}

LogicalResult AllGatherOp::verify() {
  const int64_t ranks = model::optionsOf(*this).getRanks();
  const auto fits = [&](int64_t part) { return part > 0 && part <= getStride(); };
  if (std::ssize(getParts()) != ranks || !llvm::all_of(getParts(), fits) || !fits(llvm::sum_of(getParts())))
    return emitOpError("needs a part for each of ") << ranks << " ranks, which together fit a row of " << getStride();
  return verifyCollective(*this);
}

LogicalResult TogetherOp::verifyRegions() {
  SmallVector<LaunchOp> parts = partsOf(*this);
  size_t pointers = 0;
  for (auto [index, part] : llvm::enumerate(parts)) {
    pointers += part.getNumOperands();
    for (const LaunchOp earlier : ArrayRef(parts).take_front(index))
      if (dependsOn(part, earlier))
        return part.emitOpError("depends on a launch that it runs together with");
  }
  if (parts.empty() || parts.size() != getBody()->getOperations().size() || parts.size() > kMaxParts ||
      pointers > kMaxPointers)
    return emitOpError("holds 1 to ") << kMaxParts << " launches with up to " << kMaxPointers
                                      << " pointers, and nothing else";
  return success();
}

LogicalResult ForPiecesOp::verifyRegions() {
  if (getBody()->empty() || !llvm::all_of(*getBody(), llvm::IsaPred<LaunchOp>))
    return emitOpError("holds one or more launches, and nothing else");
  return success();
}

} // namespace mlac::plan
