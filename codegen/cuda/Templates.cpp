#include "codegen/cuda/Templates.h"

#include "support/Units.h"

#include <algorithm>

namespace mlac::cuda {
namespace {

void addIncludes(std::string_view text, const Headers &all, Headers &found) {
  constexpr std::string_view kDirective = "#include ";
  for (size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective, at + 1)) {
    const std::string_view quoted = text.substr(std::min(at + kDirective.size() + 1, text.size()));
    const auto header = all.find(std::string(quoted.substr(0, quoted.find_first_of("\">"))));
    if (header != all.end() && found.insert(*header).second)
      addIncludes(header->second, all, found);
  }
}

} // namespace

Headers loadTemplates(const Path &folder) {
  Headers headers = {
#include "codegen/EmbeddedKernels.inc"
  };
  if (folder.empty())
    return headers;
  int found = 0;
  std::error_code ignored;
  for (const auto &entry : std::filesystem::recursive_directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".cuh")
      continue;
    const auto replaced = std::ranges::find_if(
        headers, [&](const auto &header) { return Path(header.first).filename() == entry.path().filename(); });
    headers[replaced == headers.end() ? entry.path().lexically_relative(folder).string() : replaced->first] =
        readFile(entry.path(), 16 * kMiB);
    ++found;
  }
  if (found == 0)
    fail("--kernel-dir ", folder.string(), " is not a folder of .cuh templates");
  return headers;
}

Headers includedBy(std::string_view source, const Headers &all) {
  Headers found;
  addIncludes(source, all, found);
  return found;
}

} // namespace mlac::cuda
