#include "text/tokenizer/OrderedJson.h"

#include "support/Error.h"

#include <map>

namespace mlac {
namespace {

/// Takes the events of the library's parser.
class Builder final : public OrderedJson::json_sax_t {
public:
  explicit Builder(std::string origin, int64_t maxContainers = std::numeric_limits<int64_t>::max(),
                   std::stop_token stop = {})
      : origin(std::move(origin)), maxContainers(maxContainers), stop(std::move(stop)) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string &) override { return add(value); }
  bool string(std::string &value) override { return add(std::move(value)); }
  bool binary(binary_t &) override { return false; }
  bool parse_error(size_t, const std::string &, const OrderedJson::exception &error) override {
    refuseInvalidJson(error, origin);
  }

  bool start_array(size_t) override { return start(OrderedJson::array()); }
  bool start_object(size_t) override { return start(nullptr); }
  bool key(std::string &name) override {
    open.back().entries.emplace_back(std::move(name), nullptr);
    return true;
  }
  bool end_object() override { return add(objectOf(finish().entries)); }
  bool end_array() override { return add(finish().list); }

  OrderedJson result() { return std::move(open.front().list.at(0)); }

private:
  /// An object has its entries, and a null for its list.
  struct Collection {
    OrderedJson list = OrderedJson::array();
    JsonEntries entries = {};
  };

  template <class Value> bool add(Value &&value) {
    if (stop.stop_requested())
      fail(origin, " is no longer wanted");
    if (Collection &inner = open.back(); inner.list.is_null())
      inner.entries.back().second = std::forward<Value>(value);
    else
      inner.list.get_ref<OrderedJson::array_t &>().emplace_back(std::forward<Value>(value));
    return true;
  }
  bool start(OrderedJson list) {
    if (std::ssize(open) > kMaxJsonDepth)
      refuseDeepJson(origin);
    if (++containers > maxContainers)
      fail(origin, " has too many objects and lists: more than the limit of ", maxContainers);
    open.push_back({std::move(list)});
    return true;
  }
  Collection finish() {
    Collection inner = std::move(open.back());
    open.pop_back();
    return inner;
  }

  std::string origin;
  int64_t maxContainers, containers = 0;
  std::stop_token stop;
  std::vector<Collection> open = std::vector<Collection>(1);
};

OrderedJson parse(std::string_view text, Builder builder, bool allowsComments) {
  OrderedJson::sax_parse(text, &builder, OrderedJson::input_format_t::json, /*strict=*/true, allowsComments);
  return builder.result();
}

OrderedJson requireObject(OrderedJson value, const std::string &origin) {
  if (!value.is_object())
    refuseNonObject(value, origin);
  return value;
}

void writeSpaced(const OrderedJson &value, std::string &text) {
  if (!value.is_structured()) {
    text += value.dump(-1, ' ', /*ensure_ascii=*/false, OrderedJson::error_handler_t::replace);
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    text += item == value.begin() ? "" : ", ";
    if (value.is_object())
      text += spacedJson(item.key()) + ": ";
    writeSpaced(*item, text);
  }
  text += value.is_object() ? '}' : ']';
}

} // namespace

OrderedJson objectOf(JsonEntries entries) {
  OrderedJson::object_t object;
  object.reserve(entries.size()); // so the keys never move
  std::map<std::string_view, OrderedJson *> places;
  for (auto &[key, value] : entries) {
    if (const auto known = places.lower_bound(key); known != places.end() && known->first == key) {
      *known->second = std::move(value);
    } else {
      auto &added = object.emplace_back(std::move(key), std::move(value));
      places.emplace_hint(known, added.first, &added.second);
    }
  }
  return object;
}

void appendEntries(JsonEntries &entries, OrderedJson object) {
  if (object.is_object())
    for (auto &[key, value] : object.get_ref<OrderedJson::object_t &>())
      entries.emplace_back(key, std::move(value));
}

OrderedJson toOrdered(const Json &json) {
  if (json.is_array()) {
    OrderedJson list = OrderedJson::array();
    for (const Json &item : json)
      list.push_back(toOrdered(item));
    return list;
  }
  if (!json.is_object())
    return json;
  OrderedJson::object_t object;
  object.reserve(json.size());
  for (const auto &[key, value] : json.get_ref<const Json::object_t &>())
    object.emplace_back(key, toOrdered(value));
  return object;
}

OrderedJson parseOrderedObject(std::string_view text, const std::string &origin) {
  refuseUtf16(text, origin);
  return requireObject(parse(text, Builder(origin), /*allowsComments=*/true), origin);
}

OrderedJson parseStrictOrderedObject(std::string_view text, const std::string &origin, const std::stop_token &stop) {
  refuseUtf16(text, origin);
  if (text.find('\0') != std::string_view::npos) // the parser would take it for the end
    fail(origin, " is not valid JSON: it has a NUL byte");
  return requireObject(parse(text, Builder(origin, kMaxJsonContainers, stop), /*allowsComments=*/false), origin);
}

OrderedJson parseOrdered(std::string_view text) { return parse(text, Builder("a text"), /*allowsComments=*/true); }

std::string spacedJson(const OrderedJson &value) {
  std::string text;
  writeSpaced(value, text);
  return text;
}

} // namespace mlac
