#include "text/tokenizer/Setting.h"

#include "support/Json.h"

namespace mlac {
namespace {

constexpr size_t kMaxSteps = 64;

const Json &missing() {
  static const Json null;
  return null;
}

} // namespace

Setting Setting::operator[](const std::string &key) const {
  if (!value->is_object())
    mustBe("an object");
  const auto found = value->find(key);
  return Setting(found == value->end() ? missing() : *found, path.empty() ? key : path + "." + key);
}

Setting Setting::operator[](size_t index) const {
  if (!value->is_array())
    mustBe("a list");
  return Setting(index < value->size() ? (*value)[index] : missing(), path + "[" + std::to_string(index) + "]");
}

bool Setting::isSet() const { return !value->is_null(); }

const std::string &Setting::text() const {
  if (!value->is_string())
    mustBe("a string");
  return value->get_ref<const std::string &>();
}

bool Setting::flag(bool byDefault) const {
  if (isSet() && !value->is_boolean())
    mustBe("true or false");
  return isSet() ? value->get<bool>() : byDefault;
}

int32_t Setting::index(int32_t limit) const {
  if (!value->is_number_unsigned() || value->get<uint64_t>() >= static_cast<uint64_t>(limit))
    mustBe(concat("a whole number from 0 to ", limit - 1));
  return value->get<int32_t>();
}

std::vector<Setting> Setting::list(size_t limit) const {
  if (!value->is_array())
    mustBe("a list");
  if (value->size() > limit)
    fail(path, " has ", value->size(), " entries, and the limit is ", limit);
  std::vector<Setting> entries;
  entries.reserve(value->size());
  for (size_t i = 0; i < value->size(); ++i)
    entries.push_back((*this)[i]);
  return entries;
}

std::vector<Setting> Setting::steps(const std::string &key) const {
  if (!isSet())
    return {};
  if (type() != "Sequence")
    return {*this};
  std::vector<Setting> all;
  for (const Setting &entry : (*this)[key].list(kMaxSteps))
    std::ranges::move(entry.steps(key), std::back_inserter(all));
  if (all.size() > kMaxSteps)
    fail(path, " has ", all.size(), " steps, and the limit is ", kMaxSteps);
  return all;
}

void Setting::mustBe(const std::string &expectation) const {
  fail(path, " is ", isSet() ? excerpt(*value) : "missing", ", but must be ", expectation);
}

void Setting::unsupported(const std::string &supported) const {
  fail(path, " is ", excerpt(*value), ", which is not supported (mlac has ", supported, ")");
}

} // namespace mlac
