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

void extend(int64_t &bytes, plan::WeightOp weight) {
  bytes = std::max(bytes, placedOffset(weight) + weight.getBytes());
}

bool writesCache(Operation &step) {
  const auto isCache = [](Value pointer) { return isa<plan::CacheOp>(plan::rootOf(pointer).first); };
  return step
      .walk([&](plan::LaunchOp launch) {
        return llvm::any_of(launch.getWrites(), isCache) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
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
      extend(weight.getHost() ? plan.offload.weightBytes : plan.weightBytes, weight);
    for (const plan::ExpertsOp experts : module.getOps<plan::ExpertsOp>())
      exportExperts(experts);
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
      if (program.getDraft() == ofDraft && !program.getHost())
        programs.push_back(exportProgram(program));
    return programs;
  }

  /// The draft is lowered last, so its own weights and caches lie behind all that the model uses.
  void exportDraft() {
    Plan &plan = exported.plan;
    const int64_t modelWeightBytes = usedWeightBytes, modelHostBytes = usedHostBytes;
    const int64_t modelRowBytes = plan.cacheGroups.front().rowBytes;
    const bool keepsStates = plan.stateWidth > 0;
    plan.draft.programs = exportPrograms(/*ofDraft=*/true);
    if (!plan.hasDraft())
      return;
    if (!keepsStates)
      fail("the module has a draft, and the model's output keeps no state for it");
    plan.draft.weightBytes = plan.weightBytes - modelWeightBytes;
    plan.draft.hostWeightBytes = plan.offload.weightBytes - modelHostBytes;
    plan.draft.rowBytes = plan.cacheGroups.front().rowBytes - modelRowBytes;
  }

  void exportRedraw(plan::KernelOp kernel) {
    const specs::RedrawSpec spec = std::get<specs::RedrawSpec>(plan::specOf(kernel));
    if (spec.lanes > 4 || 4 % spec.lanes != 0 || exported.plan.vocabulary % spec.lanes != 0)
      fail("the lanes of @", kernel.getSymName().str(), " must divide 4 and the vocabulary");
    exported.plan.redrawKernel = entryPointFor({{kernel, {"logits", "tokens", "list"}}}, /*onHost=*/false);
  }

  plan::WeightOp stackOf(plan::ExpertsOp experts, int64_t index) const {
    return symbols.lookup<plan::WeightOp>(cast<FlatSymbolRefAttr>(experts.getStacks()[index]).getAttr());
  }

  /// Adds the layer to the pool of its kind.
  void exportExperts(plan::ExpertsOp op) {
    ExpertPool own = {0, static_cast<int>(op.getPicks()), {}, {}};
    std::vector<int64_t> starts;
    for (const auto [index, name] : llvm::enumerate(op.getRepack().getAsValueRange<FlatSymbolRefAttr>())) {
      plan::WeightOp stack = stackOf(op, static_cast<int64_t>(index));
      const model::Tensor type(stack.getValue());
      const plan::Geometry fragments = plan::geometryOf(plan::Layout::Fragments, type);
      const EntryPoint::Part repack = {symbols.lookup<plan::KernelOp>(name), {"strips", "places", "fragments"}};
      own.layerExperts = static_cast<int>(type.matrices());
      own.matrices.push_back({entryPointFor({repack}, /*onHost=*/false), static_cast<int>(fragments.bands),
                              stack.getBytes() / type.matrices(), fragments.matrixBytes()});
      starts.push_back(placedOffset(stack));
    }
    Offload &offload = exported.plan.offload;
    auto pool = llvm::find_if(offload.pools, [&](const ExpertPool &other) {
      return other.layerExperts == own.layerExperts && other.picks == own.picks && other.matrices == own.matrices;
    });
    if (pool == offload.pools.end())
      pool = offload.pools.insert(pool, own);
    expertLayers[op.getSymName()] = {static_cast<int>(pool - offload.pools.begin()),
                                     static_cast<int>(pool->layers.size())};
    pool->layers.push_back(starts);
    offload.mailboxBytes = std::max<int64_t>(offload.mailboxBytes, kMailboxRoutingOffset);
  }

  int hostProgramFor(StringRef name) {
    std::vector<HostProgram> &programs = exported.plan.offload.programs;
    const auto [entry, isNew] = hostPrograms.try_emplace(name, static_cast<int>(programs.size()));
    const int index = entry->second;
    if (auto op = symbols.lookup<plan::ProgramOp>(name); isNew)
      programs.push_back({expertLayers.lookup(op.getHostAttr().getValue()), exportProgram(op)});
    return index;
  }

  Program exportProgram(plan::ProgramOp op) {
    Program program = {op.getSymName().str(), static_cast<int>(op.getMaxTokens()), op.getMaxContext(), 0, {}};
    program.decoding = {program.maxTokens};
    if (const plan::ShortChunksAttr chunks = op.getShortChunksAttr())
      program.decoding = {static_cast<int>(chunks.getRows()), static_cast<int>(chunks.getTokens()),
                          static_cast<int>(chunks.getDepth())};
    size_t cachingLaunches = 0;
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
      if (writesCache(step))
        cachingLaunches = program.launches.size();
    }
    if (op.getDraft())
      program.guessLaunches = static_cast<int>(program.launches.size() - cachingLaunches);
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
    const auto partOf = [&](plan::LaunchOp part) -> EntryPoint::Part {
      return {symbols.lookup<plan::KernelOp>(part.getKernel()), part.getPointerNames()};
    };
    const bool onHost = parts.front()->getParentOfType<plan::ProgramOp>().getHost().has_value();
    launch.kernel = entryPointFor(llvm::map_to_vector(parts, partOf), onHost);
    llvm::SetVector<StringRef> layers;
    for (plan::LaunchOp part : parts) {
      launch.blocks.push_back(toFormula(part.getBlocks()));
      for (const Value pointer : part->getOperands())
        launch.pointers.push_back(addressOf(pointer, program));
      layers.insert_range(part.getLayers().getAsValueRange<StringAttr>());
      countWeights(part, launch, program);
      if (const std::optional<StringRef> host = part.getStarts(); host && !onHost)
        launch.starts = hostProgramFor(*host);
      if (const std::optional<StringRef> experts = part.getStreams()) {
        launch.streams = expertLayers.lookup(*experts);
        program.streams = true;
      }
    }
    launch.label = llvm::join(layers, ", ");
    program.launches.push_back(std::move(launch));
  }

  int entryPointFor(ArrayRef<EntryPoint::Part> parts, bool onHost) {
    EntryPoint entry = {"", llvm::to_vector<1>(parts)};
    for (EntryPoint::Part &part : entry.parts)
      entry.name += (entry.name.empty() ? "mlac_" : "_and_") + part.kernel.getSymName().str();
    std::vector<EntryPoint> &entries = onHost ? exported.hostEntryPoints : exported.entryPoints;
    std::vector<Kernel> &kernels = onHost ? exported.plan.offload.kernels : exported.plan.kernels;
    const auto found = llvm::find_if(entries, [&](const EntryPoint &other) { return other.parts == entry.parts; });
    if (found != entries.end())
      return static_cast<int>(found - entries.begin());
    // The name is also a file's.
    constexpr size_t kMaxName = 160;
    if (entry.name.size() > kMaxName ||
        llvm::any_of(entries, [&](const EntryPoint &other) { return other.name == entry.name; }))
      entry.name = concat(entry.name.substr(0, kMaxName), "_entry", entries.size());
    const bool isCuda = !onHost && model::optionsOf(module).getTarget() == model::Target::Cuda;
    const int64_t threads = isCuda ? plan::threadsOf(plan::specOf(entry.parts.front().kernel)) : 1;
    kernels.push_back({entry.name, static_cast<int>(threads), 0, 0});
    for (const EntryPoint::Part &part : parts)
      kernels.back().work.push_back(plan::workOf(part.kernel));
    entries.push_back(std::move(entry));
    return static_cast<int>(entries.size()) - 1;
  }

  /// Also grows the space that the address lies in, so that it holds all that any launch uses.
  Address addressOf(Value pointer, Program &program) {
    const auto [root, bytes] = plan::rootOf(pointer);
    if (auto address = dyn_cast<plan::AddressOp>(root)) {
      auto weight = symbols.lookup<plan::WeightOp>(address.getWeight());
      extend(weight.getHost() ? usedHostBytes : usedWeightBytes, weight);
      return {weight.getHost() ? Space::HostWeights : Space::Weights, placedOffset(weight) + bytes};
    }
    if (auto pool = dyn_cast<plan::PoolOp>(root)) {
      if (bytes != 0)
        fail("a plan.offset points into a pool, whose matrices move");
      return {Space::Pool, pool.getStack(), 0, expertLayers.lookup(pool.getExperts()).pool};
    }
    Offload &offload = exported.plan.offload;
    if (auto places = dyn_cast<plan::PlacesOp>(root))
      return {Space::Places, int64_t{4} * offload.firstExpertOf(expertLayers.lookup(places.getExperts())) + bytes};
    if (auto mailbox = dyn_cast<plan::MailboxOp>(root)) {
      offload.mailboxBytes = std::max(offload.mailboxBytes, mailbox.getOffset() + mailbox.getBytes());
      return {Space::Mailbox, mailbox.getOffset() + bytes};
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

  /// Null for any other pointer. The kernel that reads a pool stands for both devices.
  plan::WeightOp weightBehind(Value pointer) const {
    if (auto pool = pointer.getDefiningOp<plan::PoolOp>())
      return stackOf(symbols.lookup<plan::ExpertsOp>(pool.getExperts()), pool.getStack());
    auto address = pointer.getDefiningOp<plan::AddressOp>();
    return address ? symbols.lookup<plan::WeightOp>(address.getWeight()) : nullptr;
  }

  void countWeights(plan::LaunchOp part, Launch &launch, Program &program) {
    const SmallVector<StringRef> names = part.getPointerNames();
    for (auto [name, pointer] : llvm::zip(names, part.getReads())) {
      plan::WeightOp weight = weightBehind(pointer);
      if (!weight || name == "input" || name == "order") // tables, of which a step reads a few rows
        continue;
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
  llvm::StringMap<ExpertLayer> expertLayers;
  llvm::StringMap<int> hostPrograms;
  int64_t usedWeightBytes = 0, usedHostBytes = 0; ///< the end of the last weight that a launch so far reads
};

} // namespace

ExportedPlan exportPlan(ModuleOp module) { return Exporter(module).run(); }

} // namespace mlac
