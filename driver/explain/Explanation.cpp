#include "driver/explain/Explanation.h"

#include "codegen/PlanExport.h"
#include "driver/dumps/Listing.h"
#include "driver/explain/Capacity.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// In the order in which the page needs them.
const std::pair<StringRef, StringRef> kPageFiles[] = {
#include "driver/EmbeddedPage.inc"
};

std::string filesEndingWith(StringRef suffix) {
  std::string text;
  for (const auto &[name, contents] : kPageFiles)
    if (name.ends_with(suffix))
      text += contents;
  return text;
}

std::string assemble(const Json &data) {
  // Without a `<`, no name can end the element that holds the data.
  const std::string json = data.dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::string inert = llvm::join(llvm::split(json, '<'), "\\u003c");
  std::string page = filesEndingWith(".html");
  // The data goes in last, so that it is never searched.
  for (const auto &[mark, text] : {std::pair<std::string_view, std::string>{"/* styles */", filesEndingWith(".css")},
                                   {"/* scripts */", filesEndingWith(".js")},
                                   {"/* data */", inert}})
    page.replace(page.find(mark), mark.size(), text);
  return page;
}

Json describeModel(const std::string &name, ModuleOp module, const Plan &plan, const Outline &outline) {
  const OptionsAttr options = optionsOf(module);
  Json linears = Json::array();
  for (const Outline::LinearKind &kind : outline.linears) {
    ChoiceOp choice = kind.choice;
    linears.push_back({{"names", kind.names},
                       {"count", kind.count},
                       {"k", choice.getK()},
                       {"n", choice.getN()},
                       {"group", choice.getGroup().value_or(0)},
                       {"kernel", stringifyKernelKind(choice.getKernel()).str()},
                       {"reason", choice.getReason().str()}});
  }
  return {{"name", name},
          {"target", stringifyTarget(options.getTarget()).str()},
          {"arch", options.getArch().str()},
          {"ranks", options.getRanks()},
          {"parameters", formatParameters(outline.parameters)},
          {"activeParameters", formatParameters(outline.activeParameters)},
          {"context", plan.maxContext},
          {"weightBytes", plan.weightBytes},
          {"cacheBytesPerToken", plan.cacheBytesPerToken()},
          {"linears", linears}};
}

/// Each kernel's declaration, and its first launch.
std::string irOf(const EntryPoint &entry, ModuleOp module, const Listing &listing) {
  SmallVector<StringRef> lines;
  for (EntryPoint::Part part : entry.parts) {
    lines.push_back(listing.lineOf(part.kernel));
    module.walk([&](plan::LaunchOp launch) {
      if (launch.getKernel() != part.kernel.getSymName())
        return WalkResult::advance();
      lines.push_back(listing.lineOf(launch));
      return WalkResult::interrupt();
    });
  }
  return llvm::join(lines, "\n");
}

Json describeTrace(const Trace &trace, const std::string &path, ModuleOp module, const ExportedPlan &exported,
                   Texts &texts) {
  const Listing listing(module);
  llvm::StringMap<size_t> known;
  for (const auto [index, kernel] : llvm::enumerate(exported.plan.kernels))
    known.try_emplace(symbolsOf(kernel), index);

  Json kernels = Json::object(), steps = Json::array();
  for (const Trace::Step &step : trace.steps) {
    Json launches = Json::array();
    for (const Trace::Slice &slice : step.slices) {
      const auto found = known.find(slice.kernel);
      if (found == known.end())
        fail(path, " has the kernel ", excerpt(slice.kernel),
             ", and this compile does not. Give the model and the flags of the artifact that was traced, such as its "
             "--arch");
      const int name = texts.add(slice.kernel);
      if (const std::string key = concat(name); !kernels.contains(key))
        kernels[key] = {{"op", opsOf(exported.plan.kernels[found->second])},
                        {"ir", irOf(exported.entryPoints[found->second], module, listing)}};
      launches.push_back(
          {name, texts.add(slice.layers), slice.start, slice.duration, slice.cost.bytes, slice.cost.operations});
    }
    steps.push_back({{"title", step.title}, {"launches", launches}});
  }
  return {{"peakBytes", trace.limits.bytes},
          {"peakOperations", trace.limits.operations},
          {"kernels", kernels},
          {"steps", steps}};
}

} // namespace

Explanation::Explanation(const CompileArguments &arguments) : arguments(arguments) {
  if (!arguments.profile.empty())
    trace = readTrace(arguments.profile);
}

void Explanation::addStage(StringRef name, StringRef summary, ModuleOp module) {
  stages.push_back({name.str(), summary.str(), copyForDrawing(module)});
}

std::string Explanation::page(const std::string &modelName, ModuleOp lowered, const ExportedPlan &exported,
                              const CompileObserver &observer) const {
  const Outline outline(lowered);
  Texts texts;
  const Plan modelPlan = exported.plan.withoutDraft();
  Json data = {{"model", describeModel(modelName, lowered, modelPlan, outline)}};
  if (trace)
    data["profile"] = describeTrace(*trace, arguments.profile, lowered, exported, texts);
  data["layers"] = describeLayers(stages, outline, texts);
  data["capacity"] = describeCapacity(*stages.front().module, modelPlan, arguments.gpuBytes, observer);
  data["texts"] = texts.all();
  return assemble(data);
}

} // namespace mlac
