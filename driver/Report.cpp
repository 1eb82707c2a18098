#include "driver/Report.h"

#include "abi/LinearSpecs.h"
#include "abi/Targets.h"
#include "driver/Outline.h"
#include "frontends/DraftNote.h"
#include "frontends/Frontend.h"
#include "support/Error.h"
#include "support/Json.h"
#include "support/Units.h"

#include "llvm/Support/FormatVariadic.h"

#include <iomanip>
#include <numeric>

using namespace mlac::model;

namespace mlac {
namespace {

constexpr size_t kMaxRows = 6;

int64_t scratchBytes(const Plan &plan) {
  return std::ranges::max(plan.programs, {}, &Program::scratchBytes).scratchBytes;
}

/// Requests of the model's full context that fit at once, to two decimals.
double concurrency(const Plan &plan, int64_t bytes) {
  return std::round(100.0 * static_cast<double>(plan.cacheTokensIn(bytes)) / plan.maxContext) / 100;
}

/// Threads add the errors up in any order, so the last digits would differ from run to run.
double rounded(const RoundingError &error) { return std::round(error.relative() * 1e5) / 1e5; }

RoundingError totalOf(const std::map<std::string, RoundingError> &errors) {
  RoundingError total;
  for (const RoundingError &error : llvm::make_second_range(errors))
    total += error;
  return total;
}

std::string countsOf(const std::map<KernelKind, int> &linears) {
  std::string text;
  for (const auto &[kernel, count] : linears)
    text += concat(text.empty() ? "" : ", ", count, " ", stringifyKernelKind(kernel).str());
  return text;
}

/// Ends a list of rows of which only the first are shown.
void summariseRest(std::ostream &out, size_t rows) {
  if (rows > kMaxRows)
    out << "          and " << rows - kMaxRows << " more kinds, whose linears --report lists\n";
}

void summariseLayers(std::ostream &out, llvm::ArrayRef<Outline::LayerKind> kinds) {
  for (const char *title = "Layers    "; const Outline::LayerKind &kind : kinds.take_front(kMaxRows))
    out << std::exchange(title, "          ") << kind.numbers << ": " << formatParameters(kind.parameters)
        << (kind.layers.size() > 1 ? " parameters each" : " parameters") << (kind.linears.empty() ? "" : "; ")
        << countsOf(kind.linears) << '\n';
  summariseRest(out, kinds.size());
}

void summariseLinears(std::ostream &out, llvm::ArrayRef<Outline::LinearKind> kinds) {
  std::map<KernelKind, int> counts;
  std::vector<std::string> fallbacks;
  for (Outline::LinearKind kind : kinds) {
    counts[kind.choice.getKernel()] += static_cast<int>(kind.count);
    if (kind.choice.getKernel() == KernelKind::Fallback)
      fallbacks.push_back(kind.names + ": " + kind.choice.getReason().str());
  }
  out << "Linears   " << countsOf(counts) << '\n';
  for (const std::string &row : llvm::ArrayRef(fallbacks).take_front(kMaxRows))
    out << "Fallback  " << row << '\n';
  summariseRest(out, fallbacks.size());
}

void summariseRounding(std::ostream &out, const std::map<std::string, RoundingError> &errors) {
  const auto &[name, worst] =
      *std::ranges::max_element(errors, {}, [](const auto &each) { return each.second.relative(); });
  out << llvm::formatv("Rounding  the error is {0:P1} of the weights' RMS; at most {1:P1}, in {2}\n",
                       totalOf(errors).relative(), worst.relative(), llvm::StringRef(name).rsplit('.').first)
             .str();
}

/// One line for each distinct unequal cut, by the first linear that has it.
void summariseShares(std::ostream &out, mlir::ModuleOp module) {
  constexpr size_t kMaxListed = 5, kMaxRanks = 16;
  llvm::SmallDenseSet<llvm::ArrayRef<int64_t>> listed;
  for (ChoiceOp choice : module.getOps<ChoiceOp>())
    if (const llvm::ArrayRef<int64_t> shares = choice.getShares().value_or(llvm::ArrayRef<int64_t>());
        !llvm::all_equal(shares) && shares.size() <= kMaxRanks && listed.size() < kMaxListed &&
        listed.insert(shares).second)
      out << llvm::formatv("Unequal   {0}: {1:$[ + ]}\n", choice.getLayer(),
                           llvm::make_range(shares.begin(), shares.end()))
                 .str();
}

void summariseDraft(std::ostream &out, const DraftNote &note, const DraftEntry &draft) {
  if (!draft.programs.empty())
    out << "Draft     " << note.layer << " adds " << formatBytes(draft.weightBytes) << " of weights, "
        << (draft.hostWeightBytes > 0 ? formatBytes(draft.hostWeightBytes) + " on the host, " : "") << "and "
        << formatCount(draft.rowBytes) << " bytes of cache a token to the figures above. --no-draft leaves it out\n";
  else if (!note.whyLeftOut.empty())
    out << "Draft     " << note.layer << " is left out: " << note.whyLeftOut << '\n';
}

void summariseOffload(std::ostream &out, const Offload &offload, const std::string &why) {
  out << "Offload   " << formatBytes(offload.weightBytes)
      << " of routed experts in the host's memory. Streaming them for "
      << "long prompts takes " << formatBytes(offload.transferBytes(/*streams=*/true)) << " of the GPU's\n";
  if (!why.empty())
    out << "          --offload experts was chosen, since " << why << ". --offload none keeps them on the GPU\n";
}

void suggestFp8Activations(std::ostream &out, mlir::ModuleOp module) {
  const OptionsAttr options = optionsOf(module);
  const cuda::Architecture *gpu = cuda::architectureNamed(options.getArch());
  const auto qualifies = [](ChoiceOp linear) {
    return linear.getGroup() && std::gcd(linear.getK(), *linear.getGroup()) % specs::RoundRowsSpec::kDepthMultiple == 0;
  };
  if (module->hasAttr(kFp8ActivationsName) && gpu && gpu->hasWgmma && !options.getQuantise() &&
      options.getActivations() != Activations::Fp8 && llvm::any_of(module.getOps<ChoiceOp>(), qualifies))
    out << "Faster    the checkpoint is made for FP8 activations. --activations fp8 speeds up prompts and large "
           "batches\n";
}

void summariseFit(std::ostream &out, const Fit &fit) {
  const auto room = [](const Footprint &footprint) {
    return "room for a cache of " + formatCount(footprint.cacheTokens) + " tokens";
  };
  out << "Fit       " << formatBytes(fit.gpuBytes) << " a GPU: ";
  if (fit.chosen && fit.holds(*fit.chosen))
    out << "--tp " << fit.chosen->ranks << " fits, with " << room(*fit.chosen) << "\n          ";
  else if (fit.chosen)
    out << "--tp " << fit.chosen->ranks << " does not fit, and needs " << formatBytes(fit.chosen->neededBytes)
        << " each\n          ";
  if (fit.holds(fit.fewest))
    out << "the fewest ranks are " << fit.fewest.ranks << " (--tp " << fit.fewest.ranks << ")"
        << (fit.chosen ? "" : ", with " + room(fit.fewest)) << '\n';
  else
    out << "no number of ranks fits. The most that the model takes, " << fit.fewest.ranks << ", need "
        << formatBytes(fit.fewest.neededBytes) << " each\n";
}

} // namespace

std::string Report::json() const {
  const OptionsAttr options = optionsOf(module);
  const Outline outline(module);
  nlohmann::ordered_json report = {{"target", stringifyTarget(options.getTarget()).str()},
                                   {"arch", options.getArch().str()},
                                   {"ranks", options.getRanks()},
                                   {"parameters", outline.parameters},
                                   {"active_parameters", outline.activeParameters},
                                   {"max_context", plan.maxContext},
                                   {"weight_bytes", plan.weightBytes},
                                   {"host_weight_bytes", plan.offload.weightBytes},
                                   {"scratch_bytes", scratchBytes(plan)},
                                   {"cache_bytes_per_token", plan.cacheBytesPerToken()},
                                   {"cache_bytes_per_sequence", plan.cacheBytesPerSequence()},
                                   {"draft_weight_bytes", draft.weightBytes},
                                   {"draft_host_weight_bytes", draft.hostWeightBytes},
                                   {"draft_cache_bytes_per_token", draft.rowBytes}};
  if (cacheBytes) {
    report["cache_tokens"] = plan.cacheTokensIn(*cacheBytes);
    report["concurrency"] = concurrency(plan, *cacheBytes);
  }
  if (fit) {
    report["smallest_tp"] = fit->holds(fit->fewest) ? Json(fit->fewest.ranks) : Json();
    report["gpu_cache_tokens"] = fit->chosen.value_or(fit->fewest).cacheTokens;
  }
  if (!rounding.empty())
    report["rounding_error"] = rounded(totalOf(rounding));
  report["linears"] = Json::array();
  const DraftNote note = DraftNote::of(module);
  for (ChoiceOp choice : mlir::ModuleOp(module).getOps<ChoiceOp>()) {
    const std::optional<int64_t> group = choice.getGroup();
    auto &linears = report[note.covers(choice.getLayer()) ? "draft_linears" : "linears"];
    linears.push_back({{"name", choice.getLayer().str()},
                       {"k", choice.getK()},
                       {"n", choice.getN()},
                       {"group", group ? Json(*group) : Json()},
                       {"kernel", stringifyKernelKind(choice.getKernel()).str()},
                       {"reason", choice.getReason().str()}});
    if (const std::optional<llvm::ArrayRef<int64_t>> shares = choice.getShares())
      linears.back()["shares"] = shares->vec();
    if (const auto error = rounding.find(choice.getLayer().str() + ".weight"); error != rounding.end())
      linears.back()["rounding_error"] = rounded(error->second);
  }
  for (const KernelUsage &kernel : kernels)
    report["cuda_kernels"].push_back({{"name", kernel.name},
                                      {"registers", kernel.registers},
                                      {"shared_bytes", kernel.sharedBytes},
                                      {"spill_bytes", kernel.spillBytes}});
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

void Report::summarise(std::ostream &out) const {
  const Outline outline(module);
  out << "Model     " << name << ": " << formatParameters(outline.parameters) << " parameters";
  if (outline.activeParameters < outline.parameters)
    out << ", " << formatParameters(outline.activeParameters) << " active for a token";
  out << "\nContext   up to " << formatCount(plan.maxContext) << " tokens\n";

  const OptionsAttr options = optionsOf(module);
  out << "Target    " << stringifyTarget(options.getTarget()).str() << ", " << options.getArch().str() << '\n';
  if (options.getRanks() > 1)
    out << "Ranks     " << options.getRanks() << "; the shapes and bytes below are the largest rank's\n";
  summariseShares(out, module);
  summariseLayers(out, outline.layers);
  summariseLinears(out, outline.linears);
  out << "Weights   " << formatBytes(plan.weightBytes) << (plan.offloads() ? " on the GPU\n" : "\n");
  if (plan.offloads())
    summariseOffload(out, plan.offload, whyOffloaded);
  if (!rounding.empty())
    summariseRounding(out, rounding);
  out << "Scratch   up to " << formatBytes(scratchBytes(plan)) << "\nCache     "
      << formatCount(plan.cacheBytesPerToken()) << " bytes a token";
  if (const int64_t bytes = plan.cacheBytesPerSequence(); bytes > 0)
    out << ", and up to " << formatBytes(bytes) << " a sequence for its windows";
  out << '\n';
  if (cacheBytes)
    out << "          " << formatBytes(*cacheBytes) << " hold " << formatCount(plan.cacheTokensIn(*cacheBytes))
        << " tokens: a concurrency of " << std::fixed << std::setprecision(2) << concurrency(plan, *cacheBytes)
        << " at " << formatCount(plan.maxContext) << " tokens each\n";
  if (fit)
    summariseFit(out, *fit);
  summariseDraft(out, DraftNote::of(module), draft);
  suggestFp8Activations(out, module);
}

} // namespace mlac
