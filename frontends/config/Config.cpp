#include "frontends/config/Config.h"

#include "support/GitLfs.h"
#include "support/PythonJson.h"
#include "support/Units.h"

#include <cmath>
#include <limits>

namespace mlac {
namespace {

constexpr int64_t kMaxConfigBytes = 16 * kMiB;

/// Some tools write every number with a decimal point.
bool isIntegerWithin(const Json &value, int64_t least, int64_t most) {
  if (!value.is_number())
    return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= static_cast<double>(least) && number <= static_cast<double>(most);
}

/// A NaN is within no range.
bool isFloatFrom(const Json &value, float least) {
  return value.is_number() && value.get<double>() >= least && value.get<double>() <= std::numeric_limits<float>::max();
}

} // namespace

Config Config::read(const Path &path) { return parse(readFile(path, kMaxConfigBytes), path.string()); }

Config Config::parse(std::string_view text, const std::string &origin) {
  if (std::ssize(text) > kMaxConfigBytes)
    fail(origin, " is larger than the limit of ", formatBytes(kMaxConfigBytes));
  refuseLfsPointer(text, origin);
  try {
    return {parsePythonJsonObject(text, origin), origin, ""};
  } catch (const Error &error) {
    fail(error.what(), ". Mend the file, or download it again");
  }
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> all;
  for (const auto &entry : values.items())
    all.push_back(entry.key());
  return all;
}

std::optional<Config> Config::section(const std::string &key) const {
  if (!has(key))
    return std::nullopt;
  if (!values.at(key).is_object())
    reject(key, "it must be an object");
  if (values.at(key).empty())
    return std::nullopt;
  return Config(values.at(key), origin, prefix + key + ".");
}

std::vector<Config> Config::sectionList(const std::string &key) const {
  std::vector<Config> all;
  for (const Json &each : listAt(key)) {
    if (!each.is_object())
      reject(key, "it must be a list of objects");
    all.push_back({each, origin, concat(prefix, key, ".", all.size(), ".")});
  }
  return all;
}

std::vector<Config> Config::sections() const {
  std::vector<Config> all;
  for (const auto &[key, value] : values.items())
    if (std::optional<Config> each = section(key))
      all.push_back(std::move(*each));
  return all;
}

Config Config::withDefaults(const Json &defaults) const {
  Config completed = *this;
  for (const auto &[key, value] : defaults.items())
    if (!has(key))
      completed.values[key] = value;
  return completed;
}

Config Config::without(const std::string &key) const {
  Config rest = *this;
  rest.values.erase(key);
  return rest;
}

int64_t Config::integer(const std::string &key, int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  if (!has(key) && fallback && *fallback >= least && *fallback <= most)
    return *fallback;
  if (!has(key) || !isIntegerWithin(values.at(key), least, most))
    reject(key, "it must be a whole number from ", least, " to ", most);
  return values.at(key).get<int64_t>();
}

double Config::number(const std::string &key, std::optional<double> fallback) const {
  if (!has(key) && fallback)
    return *fallback;
  if (!has(key) || !isFloatFrom(values.at(key), 0))
    reject(key, "it must be a finite number that is not negative");
  return values.at(key).get<double>();
}

double Config::positive(const std::string &key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value < std::numeric_limits<float>::min())
    reject(key, "it must be positive");
  return value;
}

std::vector<double> Config::positives(const std::string &key, int64_t count) const {
  const Json list = listAt(key);
  const auto isPositive = [](const Json &value) { return isFloatFrom(value, std::numeric_limits<float>::min()); };
  if (std::ssize(list) != count || !std::ranges::all_of(list, isPositive))
    reject(key, "it must be a list of ", count, " positive numbers");
  return list;
}

std::vector<int64_t> Config::counts(const std::string &key, int64_t count, int64_t most) const {
  const Json list = listAt(key);
  if (std::ssize(list) < count ||
      !std::ranges::all_of(list, [&](const Json &value) { return isIntegerWithin(value, 0, most); }))
    reject(key, "it must be a list of at least ", count, " whole numbers from 0 to ", most);
  return list;
}

bool Config::flag(const std::string &key, bool fallback) const {
  if (!has(key))
    return fallback;
  if (values.at(key).is_boolean())
    return values.at(key).get<bool>();
  if (!isIntegerWithin(values.at(key), 0, 1))
    reject(key, "it must be true or false");
  return values.at(key) == 1;
}

std::string Config::text(const std::string &key, const std::optional<std::string> &fallback) const {
  if (!has(key) && fallback)
    return *fallback;
  if (!has(key) || !values.at(key).is_string())
    reject(key, "it must be a string");
  return values.at(key);
}

Json Config::listAt(const std::string &key) const {
  if (!has(key))
    return Json::array();
  return values.at(key).is_array() ? values.at(key) : Json::array({values.at(key)});
}

std::vector<std::string> Config::texts(const std::string &key) const {
  const Json list = listAt(key);
  if (!std::ranges::all_of(list, &Json::is_string))
    reject(key, "it must be a list of strings");
  return list;
}

std::vector<int> Config::tokenIds(const std::string &key) const {
  const Json list = listAt(key);
  if (!std::ranges::all_of(list, [](const Json &id) { return isIntegerWithin(id, -1, kMaxSize); }))
    reject(key, "it must be a token id or a list of them");
  return list;
}

} // namespace mlac
