#include "driver/explain/Capacity.h"

#include "driver/Fitting.h"
#include "passes/Passes.h"
#include "support/Units.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

struct Device {
  const char *name;
  int64_t mebibytes;
  double gigabytesPerSecond;
};

/// From the smallest, with the memory that nvidia-smi shows and the bandwidth of the data sheet.
constexpr Device kCards[] = {{"RTX 4090", 24564, 1008},  {"RTX 5090", 32607, 1792}, {"L40S", 46068, 864},
                             {"H100 SXM", 81559, 3350},  {"A100 SXM", 81920, 2039}, {"RTX PRO 6000", 97887, 1792},
                             {"H200 SXM", 143771, 4800}, {"B200", 183359, 7700}};
/// A channel moves 8 bytes in a transfer.
constexpr Device kHosts[] = {{"2 × DDR5-5600", 32 << 10, 89.6},
                             {"4 × DDR5-5200", 128 << 10, 166.4},
                             {"8 × DDR5-4800", 512 << 10, 307.2},
                             {"12 × DDR5-4800", 1536 << 10, 460.8}};
/// An allowance for the CUDA context and graphs, or for a host's system.
constexpr int64_t kReservedBytes = kGiB;

constexpr int64_t kMostRanks = 32;
constexpr int kShortestContext = 1024;

/// A flag that can make a model smaller. The page offers it where it does, and knows none by name.
struct Remedy {
  const char *flag;
  OptionsAttr (*apply)(OptionsAttr);
};

constexpr Remedy kRemedies[] = {
    {"--quantize int4", [](OptionsAttr from) { return from.withQuantising(); }},
    {"--cache-type fp8", [](OptionsAttr from) { return from.withCacheType(CacheType::Fp8); }},
    {"--offload experts",
     [](OptionsAttr from) { return from.getTarget() == Target::Cuda ? from.withHost("native").withRanks(1) : from; }},
};

std::vector<int> contextsOf(const Plan &plan) {
  std::vector<int> contexts;
  for (int tokens = kShortestContext; tokens < plan.maxContext; tokens *= 2)
    contexts.push_back(tokens);
  contexts.push_back(plan.maxContext);
  return contexts;
}

/// What a rank reads and writes to decode one token of one sequence, as a profile counts it.
double decodeBytes(const Plan &plan, int context) {
  const auto program = llvm::find_if(
      plan.programs, [&](const Program &each) { return context <= each.maxContext.value_or(plan.maxContext); });
  if (program == plan.programs.end())
    return 0;
  Step step = {};
  step.tokens = step.outputs = step.decodes = step.decodeRows = 1;
  StepSequence sequence = {};
  sequence.tokens = 1;
  sequence.context = context;
  double bytes = 0;
  for (const Launch &launch : program->launches) {
    if (launch.collective)
      continue;
    bytes += static_cast<double>(launch.weightBytes);
    for (const Selection &selection : launch.selections)
      bytes += static_cast<double>(selection.count * selection.bytesEach);
    for (const Work &part : plan.kernels[launch.kernel].work)
      bytes += part.costIn(step, {&sequence, 1}).bytes;
  }
  return bytes;
}

class Planner {
public:
  Planner(ModuleOp input, const Plan &compiled, int64_t leastBytes, const CompileObserver &observer)
      : input(input), compiled(compiled), leastBytes(leastBytes), observer(observer) {}

  Json run() {
    const OptionsAttr given = optionsOf(input);
    plans[given] = compiled;
    if (!passesRunOn(input).empty())
      return Json::array({{{"flags", ""}, {"plans", Json::array({describe(compiled, given.getRanks())})}}});

    // Each remedy alone, and then all at once. Every combination would take too long.
    Json variants = Json::array({variant("", given)});
    SmallVector<StringRef> helpful;
    OptionsAttr withAll = given;
    for (const Remedy &remedy : kRemedies) {
      const OptionsAttr options = remedy.apply(given);
      const Plan *plan = planOf(options);
      if (!plan || fullBytes(*plan) >= fullBytes(compiled) || plan->offloads() != options.offloads())
        continue;
      variants.push_back(variant(remedy.flag, options));
      if (options.offloads() != given.offloads()) // it would rule out more ranks for the others
        continue;
      helpful.push_back(remedy.flag);
      withAll = remedy.apply(withAll);
    }
    if (helpful.size() > 1)
      variants.push_back(variant(llvm::join(helpful, " "), withAll));
    return variants;
  }

private:
  static int64_t fullBytes(const Plan &plan) { return plan.weightBytes + plan.cacheBytesFor(plan.maxContext); }

  /// Doubles the ranks until the weights leave half of the smallest device free.
  Json variant(const std::string &flags, OptionsAttr options) {
    std::set<int64_t> counts = {options.getRanks()};
    const int64_t most = options.offloads() ? 1 : std::min(mostRanksFor(input), kMostRanks);
    for (int64_t ranks = 1;; ranks = std::min(2 * ranks, most)) {
      counts.insert(ranks);
      if (const Plan *plan = planOf(options.withRanks(ranks));
          !plan || ranks >= most || (ranks > 1 && plan->weightBytes <= leastBytes / 2))
        break;
    }
    Json described = Json::array();
    for (const int64_t ranks : counts)
      if (const Plan *plan = planOf(options.withRanks(ranks)))
        described.push_back(describe(*plan, ranks));
    return {{"flags", flags}, {"plans", described}};
  }

  /// Null where a pass refuses the options. Valid until the next call.
  const Plan *planOf(OptionsAttr options) {
    const auto [entry, isNew] = plans.try_emplace(options);
    std::optional<Plan> &plan = entry->second;
    if (isNew) {
      observer.poll();
      const ScopedDiagnosticHandler quiet(input.getContext(), [](Diagnostic &) {});
      plan = planWith(input, options);
    }
    return plan ? &*plan : nullptr;
  }

  Json describe(const Plan &plan, int64_t ranks) const {
    Json cache = Json::array(), reads = Json::array();
    for (const int context : contextsOf(compiled)) {
      cache.push_back(plan.cacheBytesFor(context));
      reads.push_back(decodeBytes(plan, context));
    }
    return {{"ranks", ranks},
            {"weights", plan.weightBytes},
            {"hostWeights", plan.offload.weightBytes},
            {"scratch", batchScratchBytes(plan)},
            {"cache", cache},
            {"reads", reads}};
  }

  ModuleOp input;
  const Plan &compiled;
  int64_t leastBytes;
  const CompileObserver &observer;
  DenseMap<Attribute, std::optional<Plan>> plans;
};

} // namespace

Json describeCapacity(ModuleOp input, const Plan &compiled, std::optional<int64_t> ownBytes,
                      const CompileObserver &observer) {
  const ArrayRef<Device> named = optionsOf(input).getTarget() == Target::Cuda ? ArrayRef(kCards) : ArrayRef(kHosts);
  Json devices = Json::array();
  if (ownBytes) // all of it counts, as in the report
    devices.push_back({{"name", "--gpu-memory"}, {"bytes", *ownBytes}, {"reserved", 0}, {"bandwidth", 0}});
  for (const Device &device : named)
    devices.push_back({{"name", device.name},
                       {"bytes", device.mebibytes * kMiB},
                       {"reserved", kReservedBytes},
                       {"bandwidth", device.gigabytesPerSecond * 1e9}});
  const int64_t leastBytes = std::min(named.front().mebibytes * kMiB, ownBytes.value_or(INT64_MAX));
  return {{"devices", devices},
          {"contexts", contextsOf(compiled)},
          {"isReplanned", passesRunOn(input).empty()},
          {"variants", Planner(input, compiled, leastBytes, observer).run()}};
}

} // namespace mlac
