#include "codegen/PlanExport.h"

#include "abi/Step.h"
#include "dialects/plan/Layouts.h"
#include "dialects/plan/Specs.h"
#include "dialects/plan/WorkAttribute.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace mlac {
namespace {

std::string toPostfix(AffineExpr expression) {
  if (const auto constant = dyn_cast<AffineConstantExpr>(expression))
    return std::to_string(constant.getValue());
  if (const auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return std::string(kStepSizeNames[symbol.getPosition()]);
  const auto binary = cast<AffineBinaryOpExpr>(expression);
  constexpr std::array kOperators = {"+", "*", "mod", "floordiv", "ceildiv"}; // in the order of AffineExprKind
  return concat(toPostfix(binary.getLHS()), " ", toPostfix(binary.getRHS()), " ",
                kOperators[static_cast<size_t>(binary.getKind())]);
}

Formula toFormula(AffineMap blocks) {
  std::string text = toPostfix(blocks.getResult(0));
  for (const AffineExpr bound : blocks.getResults().drop_front())
    text += " " + toPostfix(bound) + " min";
  return Formula(text);
}

template <class Op> int64_t placedOffset(Op op) {
  if (const std::optional<int64_t> offset = op.getOffset())
    return *offset;
  fail("a ", Op::getOperationName().str(), " has no offset; run plan-memory first");
}

class Exporter {
public:
  explicit Exporter(ModuleOp module) : module(module), symbols(module) {}

  ExportedPlan run() {
    Plan &plan = exported.plan;
    plan.cacheGroups.resize(1); // a step has its sequences in a group, also where nothing is cached
    const auto maxContext = module->getAttrOfType<IntegerAttr>(model::kMaxContextName);
    if (!maxContext)
      fail("the module has no ", model::kMaxContextName.str());
    plan.maxContext = static_cast<int>(maxContext.getInt());
    if (const auto key = module->getAttrOfType<StringAttr>(model::kContextKeyName))
      plan.contextKey = key.str();
    plan.drawsTokens = model::optionsOf(module).getTarget() == model::Target::Cuda;
    if (const auto endTokens = module->getAttrOfType<DenseI32ArrayAttr>(model::kEndTokensName))
      plan.endTokens = endTokens.asArrayRef();
    for (plan::WeightOp weight : module.getOps<plan::WeightOp>())
      plan.weightBytes = std::max(plan.weightBytes, placedOffset(weight) + weight.getBytes());
    plan.programs = exportPrograms(/*ofDraft=*/false);
    if (plan.vocabulary == 0)
      fail("the module has no program that gives logits");
    exportDraft();
    for (plan::KernelOp kernel : module.getOps<plan::KernelOp>())
      if (kernel.getKind() == specs::RedrawSpec::kName)
        exportRedraw(kernel);
    return std::move(exported);
  }

private:
  std::vector<Program> exportPrograms(bool ofDraft) {
    std::vector<Program> programs;
    for (plan::ProgramOp program : module.getOps<plan::ProgramOp>())
      if (program.getDraft() == ofDraft)
        programs.push_back(exportProgram(program));
    return programs;
  }

  /// The draft is lowered last, so its own weights and caches lie behind all that the model uses.
  void exportDraft() {
    Plan &plan = exported.plan;
    const int64_t modelWeightBytes = usedWeightBytes;
    const int64_t modelRowBytes = plan.cacheGroups.front().rowBytes;
    const bool keepsStates = plan.stateWidth > 0;
    plan.draft.programs = exportPrograms(/*ofDraft=*/true);
    if (!plan.hasDraft())
      return;
    if (!keepsStates)
      fail("the module has a draft, and the model's output keeps no state for it");
    plan.draft.weightBytes = plan.weightBytes - modelWeightBytes;
    plan.draft.rowBytes = plan.cacheGroups.front().rowBytes - modelRowBytes;
  }

  void exportRedraw(plan::KernelOp kernel) {
    const specs::RedrawSpec spec = std::get<specs::RedrawSpec>(plan::specOf(kernel));
    if (spec.lanes > 4 || 4 % spec.lanes != 0 || exported.plan.vocabulary % spec.lanes != 0)
      fail("the lanes of @", kernel.getSymName().str(), " must divide 4 and the vocabulary");
    const std::string name = "mlac_" + kernel.getSymName().str();
    exported.plan.redrawKernel = static_cast<int>(exported.entryPoints.size());
    exported.entryPoints.push_back({name, {{kernel, {"logits", "tokens", "list"}}}});
    exported.plan.kernels.push_back(
        {name, static_cast<int>(specs::RedrawSpec::threads()), 0, 0, {plan::workOf(kernel)}});
  }

  Program exportProgram(plan::ProgramOp op) {
    Program program = {op.getSymName().str(), static_cast<int>(op.getMaxTokens()), op.getMaxContext(), 0, {}};
    program.decoding = {program.maxTokens};
    if (const plan::ShortChunksAttr chunks = op.getShortChunksAttr())
      program.decoding = {static_cast<int>(chunks.getRows()), static_cast<int>(chunks.getTokens()),
                          static_cast<int>(chunks.getDepth())};
    for (Operation &step : *op.getBody()) {
      if (auto loop = dyn_cast<plan::ForPiecesOp>(step)) {
        const size_t first = program.launches.size();
        for (const plan::LaunchOp launch : loop.getOps<plan::LaunchOp>())
          exportGrid(launch, program);
        program.launches[first].loopLength = static_cast<int>(program.launches.size() - first);
        program.launches[first].loopPages = static_cast<int>(loop.getPages());
      } else if (auto sum = dyn_cast<plan::AllReduceOp>(step)) {
        exportCollective(sum, {Collective::Kind::AllReduce, sum.getStride(), {}}, program);
      } else if (auto gather = dyn_cast<plan::AllGatherOp>(step)) {
        exportCollective(gather, {Collective::Kind::AllGather, gather.getStride(), gather.getParts().vec()}, program);
      } else if (const SmallVector<plan::LaunchOp> parts = plan::partsOf(&step); !parts.empty()) {
        exportGrid(parts, program);
      }
    }
    return program;
  }

  template <class Op> void exportCollective(Op op, Collective collective, Program &program) {
    Launch launch;
    launch.blocks = {toFormula(op.getRows())};
    launch.pointers = {addressOf(op.getPointer(), program)};
    launch.collective = std::move(collective);
    program.launches.push_back(std::move(launch));
  }

  void exportGrid(ArrayRef<plan::LaunchOp> parts, Program &program) {
    Launch launch;
    launch.kernel = entryPointFor(parts);
    llvm::SetVector<StringRef> layers;
    for (plan::LaunchOp part : parts) {
      launch.blocks.push_back(toFormula(part.getBlocks()));
      for (const Value pointer : part->getOperands())
        launch.pointers.push_back(addressOf(pointer, program));
      layers.insert_range(part.getLayers().getAsValueRange<StringAttr>());
      countWeights(part, launch, program);
    }
    launch.label = llvm::join(layers, ", ");
    program.launches.push_back(std::move(launch));
  }

  int entryPointFor(ArrayRef<plan::LaunchOp> launches) {
    EntryPoint entry;
    for (plan::LaunchOp launch : launches) {
      entry.parts.push_back({symbols.lookup<plan::KernelOp>(launch.getKernel()), launch.getPointerNames()});
      entry.name += (entry.name.empty() ? "mlac_" : "_and_") + launch.getKernel().str();
    }
    std::vector<EntryPoint> &entries = exported.entryPoints;
    const auto found = llvm::find_if(entries, [&](const EntryPoint &other) { return other.parts == entry.parts; });
    if (found != entries.end())
      return static_cast<int>(found - entries.begin());
    // The name is also a file's.
    constexpr size_t kMaxName = 160;
    if (entry.name.size() > kMaxName ||
        llvm::any_of(entries, [&](const EntryPoint &other) { return other.name == entry.name; }))
      entry.name = concat(entry.name.substr(0, kMaxName), "_entry", entries.size());
    const bool isCuda = model::optionsOf(module).getTarget() == model::Target::Cuda;
    const int64_t threads = isCuda ? plan::threadsOf(plan::specOf(entry.parts.front().kernel)) : 1;
    exported.plan.kernels.push_back({entry.name, static_cast<int>(threads), 0, 0});
    for (const auto [part, launch] : llvm::zip(entry.parts, launches))
      exported.plan.kernels.back().work.push_back(plan::workOf(part.kernel));
    entries.push_back(std::move(entry));
    return static_cast<int>(entries.size()) - 1;
  }

  /// Also grows the space that the address lies in, so that it holds all that any launch uses.
  Address addressOf(Value pointer, Program &program) {
    const auto [root, bytes] = plan::rootOf(pointer);
    if (auto address = dyn_cast<plan::AddressOp>(root)) {
      auto weight = symbols.lookup<plan::WeightOp>(address.getWeight());
      usedWeightBytes = std::max(usedWeightBytes, placedOffset(weight) + weight.getBytes());
      return {Space::Weights, placedOffset(weight) + bytes};
    }
    if (auto buffer = dyn_cast<plan::BufferOp>(root)) {
      program.scratchBytes = std::max(program.scratchBytes, placedOffset(buffer) + buffer.getBytes());
      return {Space::Scratch, placedOffset(buffer) + bytes};
    }
    if (auto cache = dyn_cast<plan::CacheOp>(root))
      return {Space::Cache, bytes, cache.getOffset(), addToGroup(cache)};
    auto result = cast<plan::ResultOp>(root);
    if (result.getKind() == plan::ResultKind::NextTokens)
      return {Space::NextTokens, bytes};
    const auto width = static_cast<int>(result.getWidth());
    const bool isLogits = result.getKind() == plan::ResultKind::Logits;
    if (const int earlier = std::exchange(isLogits ? exported.plan.vocabulary : exported.plan.stateWidth, width);
        earlier != 0 && earlier != width)
      fail("the programs have ", isLogits ? "logits" : "states", " of two widths, ", earlier, " and ", width);
    if (isLogits)
      return {Space::Logits, bytes};
    return {result.getKind() == plan::ResultKind::States ? Space::States : Space::EarlierStates, bytes};
  }

  int addToGroup(plan::CacheOp cache) {
    const auto index = static_cast<int>(cache.getGroup());
    if (index >= kMaxCacheGroups)
      fail("a cache is in group ", index, ", and a plan has at most ", kMaxCacheGroups, " groups");
    std::vector<CacheGroup> &groups = exported.plan.cacheGroups;
    groups.resize(std::max<size_t>(groups.size(), index + 1));
    // The op counts a window in rows. The tokens of a row that is not yet whole come on top.
    const int64_t rows = cache.getWindow();
    const int64_t window = rows == 0 ? 0 : (rows + 1) * cache.getTokensPerRow() - 1;
    groups[index] = {std::max<int64_t>(groups[index].rowBytes, cache.getOffset() + cache.getBytes()),
                     static_cast<int>(cache.getTokensPerRow()), static_cast<int>(window)};
    return index;
  }

  void countWeights(plan::LaunchOp part, Launch &launch, Program &program) {
    const SmallVector<StringRef> names = part.getPointerNames();
    for (auto [name, pointer] : llvm::zip(names, part.getReads())) {
      auto address = pointer.getDefiningOp<plan::AddressOp>();
      if (!address || name == "input" || name == "order") // tables, of which a step reads a few rows
        continue;
      auto weight = symbols.lookup<plan::WeightOp>(address.getWeight());
      const int64_t routed = name == "weights" ? part.getRoutedMatrices().value_or(0) : 0;
      const int64_t matrixBytes = weight.getBytes() / model::Tensor(weight.getValue()).matrices();
      launch.weightBytes += weight.getBytes() - routed * matrixBytes;
      if (routed == 0)
        continue;
      launch.selections.push_back({matrixBytes, static_cast<int>(part.getPicks().value_or(0)), std::nullopt});
      static_assert(offsetof(ExpertTile, matrix) == 0, "a table of tiles starts with the number of experts touched");
      if (const auto *tiles = llvm::find(names, "tiles"); tiles != names.end())
        launch.selections.back().counter = addressOf(part->getOperand(tiles - names.begin()), program);
    }
  }

  ModuleOp module;
  SymbolTable symbols;
  ExportedPlan exported;
  int64_t usedWeightBytes = 0; ///< the end of the last weight that a launch so far reads
};

} // namespace

ExportedPlan exportPlan(ModuleOp module) { return Exporter(module).run(); }

} // namespace mlac
