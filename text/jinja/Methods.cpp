// The methods of lists and dicts. As in transformers' sandbox, none of them changes its object.
#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Operators.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

Value get(const Call &call) {
  const auto [key, fallback] = call.bind({"key", {"default", Value::none()}});
  const Value *entry = findEntry(call.space, call.self.items(), checkedKey(call.space, key));
  return entry ? *entry : fallback;
}

template <Kind kView> Value view(const Call &call) { return viewOf(call.space, call.onlySelf(), kView); }

Value copy(const Call &call) { return call.space.sequence(call.self.kind(), call.onlySelf().items()); }

Value count(const Call &call) {
  const Value wanted = call.bind({"value"})[0];
  return Value::integer(std::ranges::count_if(iterate(call.space, call.self),
                                              [&](Value item) { return equal(call.space, item, wanted); }));
}

Value index(const Call &call) {
  const auto [wanted, start, stop] = call.bind({"value", {"start", Value::integer(0)}, {"stop", Value::none()}});
  const auto position = [&](Value bound) {
    return getSlice(call.space, call.self, Value::none(), bound, Value::none()).size();
  };
  for (int64_t i = position(start), end = position(stop); i < end; ++i)
    if (equal(call.space, call.self.at(i), wanted))
      return Value::integer(i);
  fail("'index' did not find its value in ", call.self.describe());
}

constexpr Builtin kDictMethods[] = {{"get", get},
                                    {"items", view<Kind::DictItems>},
                                    {"keys", view<Kind::DictKeys>},
                                    {"values", view<Kind::DictValues>},
                                    {"copy", copy},
                                    {"fromkeys", nullptr}};
constexpr Builtin kTupleMethods[] = {{"count", count}, {"index", index}};
constexpr Builtin kListMethods[] = {{"count", count}, {"index", index}, {"copy", copy}};

} // namespace

const Builtin *findMethod(Kind kind, std::string_view name) {
  switch (kind) {
  case Kind::String:
    return findBuiltin(stringMethods(), name);
  case Kind::Dict:
    return findBuiltin(kDictMethods, name);
  case Kind::List:
    return findBuiltin(kListMethods, name);
  case Kind::Tuple:
  case Kind::Range:
    return findBuiltin(kTupleMethods, name);
  default:
    return nullptr;
  }
}

bool isMutator(Kind kind, std::string_view name) {
  constexpr std::string_view kOfDicts[] = {"clear", "pop", "popitem", "setdefault", "update"};
  constexpr std::string_view kOfLists[] = {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"};
  return (kind == Kind::Dict && std::ranges::count(kOfDicts, name) > 0) ||
         (kind == Kind::List && std::ranges::count(kOfLists, name) > 0);
}

} // namespace mlac::jinja
