#include "driver/tuning/TuningFile.h"

#include "support/Error.h"
#include "support/Json.h"

namespace mlac {
namespace {

constexpr std::string_view kFormat = "mlac-tuning";
constexpr int kVersion = 1;

} // namespace

Variants TuningFile::variants() const {
  Variants chosen;
  for (const auto &[site, entry] : sites)
    chosen[site] = entry.variant;
  return chosen;
}

/// By hand, so that a variant's times share a line.
std::string TuningFile::serialise() const {
  const auto quoted = [](const Json &value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  std::string text = concat("{\n  \"format\": ", quoted(kFormat), ",\n  \"version\": ", kVersion,
                            ",\n  \"arch\": ", quoted(arch), ",\n  \"sites\": {");
  for (const char *comma = ""; const auto &[site, entry] : sites) {
    text += concat(std::exchange(comma, ","), "\n    ", quoted(site), ": {\n      \"variant\": ", quoted(entry.variant),
                   ",\n      \"card\": ", quoted(entry.card), ",\n      \"microseconds\": {");
    for (const char *inner = ""; const auto &[variant, times] : entry.microseconds)
      text += concat(std::exchange(inner, ","), "\n        ", quoted(variant), ": ", quoted(times));
    text += "\n      }\n    }";
  }
  return text + "\n  }\n}\n";
}

TuningFile TuningFile::parse(std::string_view text, const std::string &origin) {
  const Json json = parseJsonObject(text, origin);
  if (json.value("format", Json()) != kFormat)
    fail(origin, " is not a tuning file");
  if (json.value("version", Json()) != kVersion)
    fail(origin, " has the version ", excerpt(json.value("version", Json())), ", and this mlac reads version ",
         kVersion);
  std::string place = R"("arch" or "sites")";
  try {
    TuningFile file = {json.at("arch")};
    for (const auto &[site, fields] : json.at("sites").get_ref<const Json::object_t &>()) {
      place = "the site " + excerpt(site);
      file.sites[site] = {fields.at("variant"), fields.value("microseconds", Json::object()), fields.value("card", "")};
    }
    return file;
  } catch (const Json::exception &error) {
    fail(origin, " is damaged at ", place, ": ", error.what());
  }
}

const Variants &shippedVariants(std::string_view arch) {
  static const auto kShipped = [] {
    const std::map<std::string, std::string> files = {
#include "driver/EmbeddedTuning.inc"
    };
    std::map<std::string, Variants, std::less<>> byArch = {{"", {}}};
    for (const auto &[name, text] : files) {
      const TuningFile file = TuningFile::parse(text, name);
      byArch[file.arch] = file.variants();
    }
    return byArch;
  }();
  return kShipped.find(kShipped.contains(arch) ? arch : "")->second;
}

} // namespace mlac
