#include "server/Fields.h"

#include <cmath>
#include <utility>

namespace mlac::serve {
namespace {

bool isNumberIn(const OrderedJson &value, double lowest, double highest) {
  return value.is_number() && value.get<double>() >= lowest && value.get<double>() <= highest;
}

/// Some languages cannot help writing 16 as 16.0.
bool isIntegerIn(const OrderedJson &value, int lowest, int highest) {
  return isNumberIn(value, lowest, highest) && value.get<double>() == std::trunc(value.get<double>());
}

} // namespace

Fields::Fields(const OrderedJson &object, std::string path, std::stop_token stop)
    : object(object), path(std::move(path)), stop(std::move(stop)) {
  if (!object.is_object())
    refuseField(this->path, "must be an object, not ", excerpt(object));
}

std::string Fields::pathOf(std::string_view name) const { return concat(path, path.empty() ? "" : ".", name); }

const OrderedJson *Fields::find(std::string_view name) const {
  if (stop.stop_requested())
    fail("the client has left");
  const auto found = object.find(name);
  if (noted && found != object.end())
    noted->emplace(name);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const OrderedJson &Fields::require(std::string_view name) const {
  const OrderedJson *value = find(name);
  if (!value)
    refuse(name, "is required");
  return *value;
}

std::optional<bool> Fields::flag(std::string_view name) const {
  const OrderedJson *value = find(name);
  if (!value)
    return std::nullopt;
  if (!value->is_boolean())
    refuse(name, "must be true or false, not ", excerpt(*value));
  return value->get<bool>();
}

std::optional<int> Fields::integer(std::string_view name, int lowest, int highest) const {
  const OrderedJson *value = find(name);
  if (!value)
    return std::nullopt;
  if (!isIntegerIn(*value, lowest, highest))
    refuse(name, "must be an integer from ", lowest, " to ", highest, ", not ", excerpt(*value));
  return value->get<int>();
}

std::optional<float> Fields::number(std::string_view name, double lowest, double highest) const {
  const OrderedJson *value = find(name);
  if (!value)
    return std::nullopt;
  if (!isNumberIn(*value, lowest, highest))
    refuse(name, "must be a number from ", lowest, " to ", highest, ", not ", excerpt(*value));
  return value->get<float>();
}

std::optional<std::string_view> Fields::text(std::string_view name) const {
  const OrderedJson *value = find(name);
  if (!value)
    return std::nullopt;
  if (!value->is_string())
    refuse(name, "must be a string, not ", excerpt(*value));
  return value->get_ref<const std::string &>();
}

std::string_view Fields::requireText(std::string_view name) const {
  const std::optional<std::string_view> value = text(name);
  if (!value)
    refuse(name, "is required");
  return *value;
}

const OrderedJson &Fields::list(std::string_view name) const {
  static const OrderedJson empty = OrderedJson::array();
  const OrderedJson *value = find(name);
  if (value && !value->is_array())
    refuse(name, "must be a list, not ", excerpt(*value));
  return value ? *value : empty;
}

Fields Fields::nested(std::string_view name) const {
  static const OrderedJson empty = OrderedJson::object();
  const OrderedJson *value = find(name);
  return Fields(value ? *value : empty, pathOf(name), stop);
}

std::vector<int> readTokenIds(const OrderedJson &list, const std::string &field, int vocabulary) {
  if (!list.is_array())
    refuseField(field, "must be a list of token ids, not ", excerpt(list));
  std::vector<int> ids;
  ids.reserve(list.size());
  for (const OrderedJson &id : list.get_ref<const OrderedJson::array_t &>()) {
    const auto *plain = id.get_ptr<const uint64_t *>(); // nearly all are, and need no conversion
    if (plain ? std::cmp_greater_equal(*plain, vocabulary) : !isIntegerIn(id, 0, vocabulary - 1))
      refuseField(field, "holds ", excerpt(id), ", but this model's token ids are the integers from 0 to ",
                  vocabulary - 1);
    ids.push_back(plain ? static_cast<int>(*plain) : id.get<int>());
  }
  return ids;
}

} // namespace mlac::serve
