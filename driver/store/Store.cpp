#include "driver/store/Store.h"

#include "driver/hub/Hub.h"
#include "driver/store/Compiler.h"
#include "driver/store/Entry.h"
#include "driver/store/Source.h"
#include "runtime/artifact/Manifest.h"
#include "runtime/devices/cpu/CpuFeatures.h"
#include "runtime/devices/cuda/Driver.h"
#include "support/Checksum.h"
#include "support/Error.h"
#include "support/FileSystem.h"
#include "support/Json.h"

namespace mlac::store {
namespace {

namespace fs = std::filesystem;

/// The GPU that the compiler would choose for, where the flags leave that to it.
std::optional<cuda::Gpu> findGpu(const Request &request) {
  const auto has = [&](const char *flag, const char *value) {
    return request.flags.contains(flag) && request.flags.at(flag) == std::vector<std::string>{value};
  };
  if (request.flags.contains("--arch") || has("--target", "cpu") || has("--precision", "exact") || !cuda::Gpu::first())
    return std::nullopt;
  cuda::Gpu gpu = cuda::Gpu::at(request.device);
  gpu.checkSupported();
  return gpu;
}

std::vector<std::string> optionsFor(const Request &request) {
  CompileFlags flags = request.flags;
  if (const std::optional<cuda::Gpu> gpu = findGpu(request))
    flags["--arch"] = {std::string(cuda::architectureFor(gpu->capability).name)};
  if (const auto arch = flags.find("--arch"); arch != flags.end() && arch->second == std::vector<std::string>{"sm_90a"})
    arch->second = {"sm_90"}; // as the compiler does, which names its tuning file after it
  std::vector<std::string> words;
  for (const auto &[flag, values] : flags) {
    if (values.empty())
      words.push_back(flag);
    for (const std::string &value : values)
      words.push_back(concat(flag, "=", value));
  }
  return words;
}

/// What a compile takes from its machine. Several kinds of machine may share one home folder. A GPU's memory decides
/// whether experts are offloaded.
std::string describeHost(const std::vector<std::string> &options) {
  const bool isForGpu = std::ranges::any_of(options, [](auto &word) { return word.starts_with("--arch=sm_"); });
  const std::optional<cuda::Gpu> gpu = isForGpu ? cuda::Gpu::first() : std::nullopt;
  return Json{hostMachine(), hostCpuFeatures(), gpu ? gpu->driverVersion / 1000 : 0, gpu ? gpu->totalBytes() / kGiB : 0}
      .dump();
}

/// `mlac-compile --tune` leaves its results for later compiles of the same architecture.
std::string describeTuning(const std::vector<std::string> &options) {
  constexpr std::string_view kFlag = "--arch=";
  for (const std::string &word : options)
    if (word.starts_with(kFlag))
      if (const Path file = userCacheFolder() / concat("tuning-", word.substr(kFlag.size()), ".json"); exists(file))
        return checksumOf(File::open(file));
  return "";
}

void compileInto(const Entry &entry, const Entry::Lock &lock, Record record, const Source &source,
                 const Compiler &compiler) {
  const bool isNew = !entry.findFinished();
  if (isNew)
    entry.begin(record);
  try {
    compiler.run(source.name(), record.options, entry.artifact(), lock.descriptor());
    const std::optional<std::string> compiled = source.versionOnDisk();
    if (!compiled || (!record.version.empty() && record.version != *compiled))
      fail(source.name(), " changed while it was being compiled. Start again once it is whole");
    record.version = *compiled;
    entry.finish(record);
  } catch (const std::exception &) {
    if (!entry.findFinished())
      entry.remove();
    throw;
  }
}

} // namespace

bool needsCompiling(const std::string &model) {
  std::error_code unreadable;
  if (!fs::exists(fs::symlink_status(model, unreadable))) // a mistyped out/model.mlac is nothing to ask the hub for
    return looksLikeHubName(model) && !model.ends_with(".mlac");
  return fs::exists(Path(model) / "config.json", unreadable) && !Manifest::find(model) &&
         !Manifest::unknownVersionIn(model);
}

Path artifactFor(const Request &request) {
  const Source source(request.model, request.revision);
  const Compiler compiler;
  Record wanted = {.source = source.name(), .options = optionsFor(request), .compiler = compiler.checksum()};
  wanted.tuning = describeTuning(wanted.options);
  const Entry entry = Entry::of(wanted, describeHost(wanted.options));

  // With nothing to compare, the compiler asks the hub itself, and has more patience.
  if (!source.isOnHub() || entry.findFinished())
    wanted.version = source.latestVersion(request.note).value_or("");
  const auto isReady = [&] {
    const std::optional<Record> found = entry.findFinished();
    return found && found->tuning == wanted.tuning && (wanted.version.empty() || found->version == wanted.version);
  };
  if (isReady())
    return entry.artifact();

  const Entry::Lock lock(entry, [&] { request.note("waiting for another process to compile " + source.name()); });
  if (!isReady()) {
    request.note(concat("compiling ", source.name(), " into the cache, so that later runs start at once"));
    compileInto(entry, lock, wanted, source, compiler);
  }
  return entry.artifact();
}

} // namespace mlac::store
