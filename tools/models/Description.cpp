#include "tools/models/Description.h"

#include "runtime/artifact/Manifest.h"
#include "runtime/artifact/Plan.h"
#include "support/Error.h"
#include "support/Units.h"
#include "text/chat/ModelText.h"
#include "text/chat/TextSettings.h"
#include "tools/Visible.h"

#include <iomanip>
#include <iostream>

namespace mlac {

using nlohmann::ordered_json;

// An Artifact would refuse one that is sharded or has no weights, and these are worth describing too.
ordered_json describeArtifact(const Path &folder) {
  const Manifest manifest = Manifest::read(folder);
  const auto read = [&](const std::string &name) { return readFile(folder / name, kGiB); };
  const Manifest::Rank &first = manifest.ranks.front();
  const Plan plan = Plan::parse(read(first.plan), folder / first.plan, manifest.version);
  TextFiles files = {folder / kTextFolder, {}};
  for (const char *name : kTextFileNames)
    if (manifest.files.contains(textFile(name)))
      files.contents[name] = read(textFile(name));
  const ModelText text(files);

  int64_t bytes = 0;
  for (const auto &[name, entry] : manifest.files)
    bytes += entry.bytes;
  ordered_json programs = ordered_json::array();
  for (const Program &program : plan.programs)
    programs.push_back({{"name", program.name},
                        {"max_tokens", program.maxTokens},
                        {"launches", program.launches.size()},
                        {"scratch_bytes", program.scratchBytes}});
  return {{"artifact", folder.string()},
          {"model", manifest.model},
          {"format_version", manifest.version},
          {"bytes", bytes},
          {"target", manifest.target},
          {"arch", manifest.arch},
          {"cpu_features", manifest.cpuFeatures},
          {"ranks", manifest.ranks.size()},
          {"has_weights", first.weights.has_value()},
          {"weight_bytes", plan.weightBytes},
          {"host_weight_bytes", plan.offload.weightBytes},
          {"max_context", plan.maxContext},
          {"vocabulary", plan.vocabulary},
          {"cache_bytes_per_token", plan.cacheBytesPerToken()},
          {"cache_bytes_per_sequence", plan.cacheBytesPerSequence()},
          {"has_tokenizer", text.hasTokenizer()},
          {"has_chat_template", text.hasChatTemplate()},
          {"kernels", plan.kernels.size()},
          {"programs", programs}};
}

void printDescription(const ordered_json &description) {
  const auto line = [](const char *label, const auto &...parts) {
    std::cout << std::left << std::setw(10) << label << visible(mlac::concat(parts...)) << '\n';
  };
  const auto word = [&](const char *key) { return description[key].get<std::string>(); };
  const auto count = [&](const char *key) { return formatCount(description[key]); };
  const auto size = [&](const char *key) { return formatBytes(description[key]); };
  const bool isSharded = description["ranks"] > 1;

  if (!word("model").empty())
    line("Model", word("model"));
  line("Artifact", word("artifact"), ", format ", count("format_version"), ", ", size("bytes"));
  std::string features;
  for (const ordered_json &feature : description["cpu_features"])
    features += (features.empty() ? " with " : " ") + feature.get<std::string>();
  line("Target", word("target"), " ", word("arch"), features, isSharded ? ", " + count("ranks") + " ranks" : "");
  line("Weights", size("weight_bytes"), isSharded ? " on rank 0" : "",
       description["has_weights"] ? "" : ", which it lacks, since it was compiled from a config");
  line("Context", count("max_context"), " tokens");
  line("KV cache", size("cache_bytes_per_token"), " a token",
       description["cache_bytes_per_sequence"] > 0 ? ", and " + size("cache_bytes_per_sequence") + " a sequence" : "");
  line("Takes",
       !description["has_tokenizer"]       ? "token ids"
       : !description["has_chat_template"] ? "text and token ids"
                                           : "chats, text and token ids",
       ", with a vocabulary of ", count("vocabulary"));
  line("Kernels", count("kernels"));
  const char *label = "Programs";
  for (const ordered_json &program : description["programs"])
    line(std::exchange(label, ""), program["name"].get<std::string>(), ": steps of up to ",
         formatCount(program["max_tokens"]), ", ", formatCount(program["launches"]), " launches, ",
         formatBytes(program["scratch_bytes"]), " of scratch");
}

void printJson(const ordered_json &value) {
  std::cout << value.dump(2, ' ', false, ordered_json::error_handler_t::replace) << '\n';
}

} // namespace mlac
