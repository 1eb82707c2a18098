#include "runtime/artifact/Manifest.h"

#include "support/Error.h"
#include "support/Json.h"
#include "support/Units.h"
#include "support/WholeNumber.h"

#include <algorithm>

namespace mlac {
namespace {

constexpr std::string_view kFormatName = "mlac-artifact";
constexpr int64_t kMaxManifestBytes = 16 * kMiB;

bool staysInside(const Path &path) {
  return !path.empty() && path.is_relative() && std::ranges::find(path, "..") == path.end();
}

Manifest fromJson(const Json &json) {
  Manifest manifest;
  manifest.version = whole(json.at("format_version"));
  manifest.model = json.value("model", "");
  manifest.target = json.at("target");
  manifest.arch = json.at("arch");
  if (manifest.target == "cpu" || json.contains("machine")) {
    manifest.machine = json.at("machine");
    manifest.cpuFeatures = json.at("cpu_features");
  }
  for (const auto &[name, entry] : json.at("files").items()) {
    if (!staysInside(name))
      fail("the file ", excerpt(name), " lies outside the artifact");
    manifest.files[name] = {whole(entry.at("bytes")), entry.at("checksum")};
  }
  for (const Json &rank : json.at("ranks")) {
    manifest.ranks.push_back({rank.at("plan"), std::nullopt});
    if (!rank.at("weights").is_null())
      manifest.ranks.back().weights = rank.at("weights").get<std::string>();
  }
  if (manifest.ranks.empty())
    fail("it lists no rank");
  return manifest;
}

/// Refuses a folder whose manifest is not one of mlac's, of whatever version.
Json readMarkedJson(const Path &artifact) {
  const Path path = artifact / kManifestName;
  std::error_code ignored;
  if (!std::filesystem::exists(artifact, ignored))
    fail("the artifact ", artifact.string(), " does not exist");
  if (!std::filesystem::is_regular_file(path, ignored))
    fail(artifact.string(), " is not an artifact: it has no ", kManifestName, ". Make one with mlac-compile");
  Json json = readJsonObject(path, kMaxManifestBytes);
  if (json.value("format", Json()) != kFormatName)
    fail(artifact.string(), " is not an artifact: its ", kManifestName, " does not have \"format\": \"", kFormatName,
         "\"");
  return json;
}

bool isUnknownVersion(const Json &version) {
  return version.is_number() && (!version.is_number_integer() || version < 1 || version > kArtifactVersion);
}

} // namespace

std::string Manifest::serialise() const {
  nlohmann::ordered_json json = {
      {"format", kFormatName}, {"format_version", version}, {"target", target}, {"arch", arch}};
  if (!model.empty())
    json["model"] = model;
  if (target == "cpu" || !machine.empty()) {
    json["machine"] = machine;
    json["cpu_features"] = cpuFeatures;
  }
  for (const Rank &rank : ranks)
    json["ranks"].push_back({{"plan", rank.plan}, {"weights", rank.weights ? Json(*rank.weights) : Json()}});
  for (const auto &[name, entry] : files)
    json["files"][name] = {{"bytes", entry.bytes}, {"checksum", entry.checksum}};
  // A folder's name need not be UTF-8.
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

Manifest Manifest::read(const Path &artifact) {
  const Json json = readMarkedJson(artifact);
  const Json version = json.value("format_version", Json());
  if (version.is_number() && version > kArtifactVersion)
    fail(artifact.string(), " has format version ", version.dump(), ", newer than the ", kArtifactVersion,
         " that this mlac reads. Upgrade mlac, or compile the model again");
  if (isUnknownVersion(version))
    fail(artifact.string(), " has format version ", version.dump(), ", and this mlac reads versions 1 to ",
         kArtifactVersion, ". Compile the model again");
  try {
    if (!version.is_number())
      fail("its format_version is ", excerpt(version));
    return fromJson(json);
  } catch (const std::exception &error) {
    fail((artifact / kManifestName).string(), " is damaged: ", error.what());
  }
}

std::optional<Manifest> Manifest::find(const Path &folder) {
  try {
    return read(folder);
  } catch (const Error &) {
    return std::nullopt;
  }
}

std::optional<std::string> Manifest::unknownVersionIn(const Path &folder) {
  try {
    const Json version = readMarkedJson(folder).value("format_version", Json());
    return isUnknownVersion(version) ? std::optional(version.dump()) : std::nullopt;
  } catch (const Error &) {
    return std::nullopt;
  }
}

std::set<std::string> Manifest::names() const {
  std::set<std::string> names = {std::string(kManifestName)};
  for (const auto &entry : files)
    names.insert(entry.first);
  return names;
}

bool mayBeInArtifact(const Path &place) {
  const std::string name = place;
  const auto isLike = [&](std::string_view start, std::string_view end) {
    return name.starts_with(start) && name.ends_with(end);
  };
  return name == kManifestName || isLike("plan-", ".json") || isLike("weights-", ".bin") || name == "kernels" ||
         isLike("kernels/", ".cubin") || isLike("kernels/", ".ptx") || name == cpuImageFile() ||
         (!place.empty() && *place.begin() == kTextFolder);
}

} // namespace mlac
