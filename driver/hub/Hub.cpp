#include "driver/hub/Hub.h"

#include "driver/hub/Downloader.h"
#include "frontends/checkpoint/FileNames.h"
#include "support/Json.h"
#include "support/Units.h"
#include "text/chat/TextSettings.h"

#include <algorithm>
#include <set>

namespace mlac {
namespace {

namespace fs = std::filesystem;
using namespace hub;

constexpr int64_t kMaxIndexBytes = 100'000'000;

std::set<std::string> shardsIn(const Path &index) {
  const Json homes = readJsonObject(index, kMaxIndexBytes).value("weight_map", Json());
  if (!homes.is_object() || homes.empty())
    fail(index.string(), " has no \"weight_map\" of tensors and files");
  std::set<std::string> names;
  for (const Json &home : homes) {
    if (!home.is_string() || !staysInsideFolder(home.get<std::string>()))
      fail(index.string(), " names ", excerpt(home), ", which is not a file inside its folder");
    names.insert(Path(home.get<std::string>()).lexically_normal());
  }
  return names;
}

bool isLooseWeightFile(const std::string &name) {
  return name.ends_with(".safetensors") && !name.starts_with('.') && name.find('/') == std::string::npos &&
         staysInsideFolder(name);
}

/// The first file that a cached snapshot lacks, if any. Weights are looked for in the checkpoint reader's order.
std::optional<std::string> firstMissing(const Path &snapshot, bool wantsWeights) {
  const auto has = [&](const std::string &name) { return fs::is_regular_file(snapshot / name); };
  if (!has("config.json"))
    return "config.json";
  if (!wantsWeights || has(kSingleWeightFile))
    return std::nullopt;
  if (has(kWeightIndexFile)) {
    const std::set<std::string> shards = shardsIn(snapshot / kWeightIndexFile);
    const auto missing = std::ranges::find_if_not(shards, has);
    return missing == shards.end() ? std::nullopt : std::optional(*missing);
  }
  for (const auto &entry : fs::directory_iterator(snapshot))
    if (entry.is_regular_file() && isLooseWeightFile(entry.path().filename()))
      return std::nullopt;
  return "the weights";
}

std::vector<RemoteFile> findWeights(Remote &remote, Downloader &downloader) {
  if (const auto single = remote.find(kSingleWeightFile))
    return {*single};
  std::set<std::string> names;
  if (downloader.fetchText(kWeightIndexFile))
    names = shardsIn(downloader.snapshot() / kWeightIndexFile);
  else
    std::ranges::copy_if(remote.listedNames(), std::inserter(names, names.end()), isLooseWeightFile);
  if (names.empty())
    throw HubFailure("it has no .safetensors file, and mlac reads only those. Choose a copy of the model that has");

  std::vector<RemoteFile> files;
  for (const std::string &name : names) {
    const auto file = remote.find(name);
    if (!file)
      throw HubFailure(concat("its weights include ", name, ", which the server does not have"));
    files.push_back(*file);
  }
  return files;
}

class Fetch {
public:
  explicit Fetch(const HubRequest &request)
      : request(request), model(request.model, request.revision), cache(cacheFolder(), model.repository),
        cached(cache.findSnapshot(model.revision)), status(request) {}

  Path run() {
    if (isOffline())
      return fromCache("HF_HUB_OFFLINE forbids a download");
    const Connection connection = Connection::fromEnvironment();
    std::optional<Http> http;
    try {
      http.emplace(connection, [this] { status.tick(); });
    } catch (const Error &error) { // a host without libcurl can still use its cache
      return fromCache(error.what());
    }
    std::optional<Remote> remote;
    try {
      remote.emplace(*http, model, /*impatient=*/isCached(request.wantsWeights), request.note);
      return download(*http, *remote);
    } catch (const HubFailure &failure) {
      if (remote && !(isCached(request.wantsWeights) && cached == cache.snapshot(remote->commit())))
        fail("cannot download ", request.model, ": ", failure.what());
      return fromCache(failure.what());
    }
  }

private:
  bool isCached(bool withWeights) const { return cached && !firstMissing(*cached, withWeights); }

  Path fromCache(const std::string &reason) {
    if (!cached)
      fail("the model ", request.model, " does not exist as a file or folder, nor in the hub's cache ",
           cache.folder().parent_path().string(), ", and ", reason);
    if (const auto missing = firstMissing(*cached, request.wantsWeights))
      fail("the cached copy of ", request.model, " in ", cached->string(), " lacks ", *missing, ", and ", reason);
    if (!isOffline())
      status.note(concat("warning: using the cached copy of ", request.model, ", since ", reason));
    checkSnapshot(*cached, request.wantsWeights, status);
    request.checkConfig(*cached);
    return *cached;
  }

  Path download(Http &http, Remote &remote) {
    Downloader downloader(http, remote, cache, status);
    if (!downloader.fetchText("config.json"))
      throw HubFailure("it has no config.json");
    for (const QuantiserFile &file : kQuantiserFiles)
      downloader.fetchText(file.name);
    // Without the adapter's weights, its config is only left over from a merge.
    if (remote.find(kAdapterConfigFile) &&
        std::ranges::any_of(kAdapterWeightFiles, [&](const char *name) { return remote.find(name).has_value(); }))
      downloader.fetchText(kAdapterConfigFile);
    status.finish();
    request.checkConfig(downloader.snapshot());

    // The weights come last, so a snapshot that has them all is complete.
    for (const char *name : kTextFileNames)
      downloader.fetchText(name);
    if (request.wantsWeights) {
      const std::vector<RemoteFile> weights = findWeights(remote, downloader);
      status.finish();
      if (firstMissing(downloader.snapshot(), /*wantsWeights=*/true))
        request.checkBeforeWeights(downloader.snapshot(), /*hasIndex=*/weights.front().name != kSingleWeightFile &&
                                                              fs::exists(downloader.snapshot() / kWeightIndexFile));
      downloader.fetchWeights(weights);
    }
    status.finish();
    // An older snapshot that has its weights keeps serving offline until the new one has them too.
    if (request.wantsWeights || !isCached(/*withWeights=*/true))
      cache.recordRevision(model.revision, remote.commit());
    return downloader.snapshot();
  }

  const HubRequest &request;
  ModelName model;
  ModelCache cache;
  std::optional<Path> cached;
  Status status;
};

} // namespace

Path fetchFromHub(const HubRequest &request) { return Fetch(request).run(); }

std::string askForCommit(const std::string &model) {
  constexpr Seconds kPatience(3);
  Connection connection = Connection::fromEnvironment();
  connection.queryTimeout = std::min(connection.queryTimeout, kPatience);
  Http http(connection, [] {});
  return Remote(http, ModelName(model, ""), /*impatient=*/true, [](auto &) {}, Remote::Purpose::Commit).commit();
}

std::optional<std::string> findCachedCommit(const std::string &model) {
  const ModelName name(model, "");
  const std::optional<Path> snapshot = ModelCache(cacheFolder(), name.repository).findSnapshot(name.revision);
  if (!snapshot || firstMissing(*snapshot, /*wantsWeights=*/true))
    return std::nullopt;
  return snapshot->filename();
}

} // namespace mlac
