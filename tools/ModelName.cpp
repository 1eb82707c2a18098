#include "tools/ModelName.h"

#include "runtime/devices/ranks/Ranks.h"
#include "support/Environment.h"
#include "support/Error.h"

#include <iostream>

namespace mlac {
namespace {

constexpr const char *kGroup = "Compiling, for a checkpoint or a name on the hub";

struct Flag {
  const char *name;
  const char *type; ///< choices have a | between them. Empty for a switch
  const char *help;
};

constexpr Flag kFlags[] = {
    {"--target", "cuda|cpu", "Default: cuda where a GPU is found, else cpu"},
    {"--arch", "NAME", "The GPU's or the CPU's architecture (default: this machine's)"},
    {"--precision", "fast|exact", "CPU: exact is float32 throughout (default: fast)"},
    {"--quantize", "int4", "Round unquantised or FP8 layers to 4 bits"},
    {"--activations", "bf16|fp8", "sm_90: fp8 rounds the inputs of FP8 linears in large steps (default: bf16)"},
    {"--cache-type", "bf16|fp8", "fp8 nearly halves the KV cache, and rounds it more (default: bf16)"},
    {"--marlin-rule", "strict|pad", "CUDA: pad widens a layer that misses the rule (default: strict)"},
    {"--offload", "experts|none", "CUDA: keep the routed experts in the host's memory (default: if only that fits)"},
    {"--no-absorb", "", "Keep attention expanded, with a cache for each head"},
    {"--no-draft", "", "Leave out the checkpoint's draft layer"},
    {"--ignore-tensors", "GLOB", "Allow the checkpoint's matching tensors to go unused; may repeat"},
    {"--nvrtc", "PATH", "The NVRTC library, or a folder that holds it"},
};

} // namespace

void ModelName::declareFlag(CLI::App &app, const std::string &flag, const std::string &type, const std::string &help) {
  if (type.empty()) {
    app.add_flag_callback(flag, [this, flag] { request.flags[flag]; }, help)->group(kGroup);
    return;
  }
  const auto add = [this, flag](const std::string &value) { request.flags[flag].push_back(value); };
  CLI::Option *option = app.add_option_function<std::string>(flag, add, help)->type_name(type)->group(kGroup);
  if (type == "GLOB")
    option->trigger_on_parse();
  if (CLI::detail::to_lower(type) == type)
    option->check(CLI::IsMember(CLI::detail::split(type, '|')));
}

void ModelName::declare(CLI::App &app) {
  tool = (app.get_parent() ? app.get_parent() : &app)->get_name();
  app.option_defaults()->group("Options"); // whichever the tool declared last
  app.add_option("model", request.model,
                 "An artifact; or a checkpoint's folder or owner/name on the Hugging Face hub, which is compiled once "
                 "into the cache")
      ->required();
  app.add_option("--revision", request.revision, "A branch, tag or commit on the hub (default: main)")
      ->type_name("NAME")
      ->group(kGroup);
  for (const auto &[name, type, help] : kFlags)
    declareFlag(app, name, type, help);
}

void ModelName::declareRanks(CLI::App &app) {
  const auto set = [this](int ranks) {
    if (ranks > 1)
      request.flags["--tp"] = {std::to_string(ranks)};
  };
  app.add_option_function<int>("--tp", set, "Shard the model for mpirun -n N")
      ->check(CLI::Range(1, 1 << 20))
      ->group(kGroup);
}

Path ModelName::artifact(int device) const {
  if (!store::needsCompiling(request.model)) {
    if (!request.flags.empty() || !request.revision.empty())
      throw CLI::ValidationError(concat(request.flags.empty() ? "--revision" : request.flags.begin()->first,
                                        " is for a checkpoint or a name on the hub, and ", request.model,
                                        " is neither. An artifact keeps the options that it was compiled with"));
    return request.model;
  }
  store::Request whole = request;
  whole.device = device;
  if (Ranks::areLaunched())
    whole.flags["--tp"] = {environment("OMPI_COMM_WORLD_SIZE")};
  if (!Ranks::isLaunchedAsFollower())
    whole.note = [&](const std::string &line) { std::cerr << concat(tool, ": ", line, "\n"); };
  return store::artifactFor(whole);
}

} // namespace mlac
