#include "support/Error.h"
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Numbers.h"
#include "text/jinja/Operators.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Strings.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

template <class Function> Values transform(Workspace &space, Values items, Function function) {
  space.spend(items.size());
  const std::span<Value> results = space.array(items.size());
  std::ranges::transform(items, results.begin(), function);
  return results;
}

Values splitAt(Workspace &space, std::string_view text, char separator) {
  space.spend(text.size());
  const std::span<Value> parts = space.array(std::ranges::count(text, separator) + 1);
  for (Value &part : parts) {
    part = Value::string(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min<size_t>(part.size() + 1, text.size()));
  }
  return parts;
}

/// What `attribute` picks from each item: it is a path such as "calls.0.name", or a key, or none for the item itself.
Values pick(Workspace &space, Values items, Value attribute, Value fallback = Value::none()) {
  if (attribute.is(Kind::None))
    return items;
  const Values path = !attribute.is(Kind::String)
                          ? Values(&attribute, 1)
                          : transform(space, splitAt(space, attribute.asText(), '.'), [](Value part) {
                              const bool isIndex = part.asText().find_first_not_of("0123456789") == kNowhere;
                              return isIndex && part.isTrue() ? parseInteger(part.asText(), 10) : part;
                            });
  return transform(space, items, [&](Value item) {
    space.spend(path.size());
    for (const Value key : path) {
      item = getItem(space, item, key);
      if (item.is(Kind::Undefined) && !fallback.is(Kind::None))
        item = fallback;
    }
    return item;
  });
}

Values keysOf(Workspace &space, Values items, Value attribute, Value caseSensitive) {
  return transform(space, pick(space, items, attribute), [&](Value key) {
    return key.is(Kind::String) && !caseSensitive.isTrue() ? changeCase(space, key, Case::Lower, Case::Lower) : key;
  });
}

Value length(const Call &call) { return Value::integer(lengthOf(call.space, call.onlySelf())); }

Value list(const Call &call) { return Value::sequence(Kind::List, iterate(call.space, call.onlySelf())); }

Value items(const Call &call) {
  const bool isDefined = !call.onlySelf().is(Kind::Undefined);
  return call.space.generator(isDefined ? viewOf(call.space, call.self, Kind::DictItems).items() : Values());
}

Value first(const Call &call) {
  if (call.onlySelf().is(Kind::String))
    return getItem(call.space, Value::string(call.self.asText()), Value::integer(0));
  const Values all = iterate(call.space, call.self);
  if (all.empty())
    return {};
  if (call.self.is(Kind::Generator))
    call.self.unread() = all.subspan(1);
  return all.front();
}

Value last(const Call &call) {
  if (call.onlySelf().is(Kind::Generator))
    fail("a generator has no last item; apply 'list' first");
  return getItem(call.space, call.self.is(Kind::String) ? call.self : list(call), Value::integer(-1));
}

Value reverse(const Call &call) {
  const bool isString = call.onlySelf().is(Kind::String);
  const Value reversed =
      getSlice(call.space, isString ? call.self : list(call), Value::none(), Value::none(), Value::integer(-1));
  return isString || call.self.is(Kind::Generator) ? reversed : call.space.generator(reversed.items());
}

Value join(const Call &call) {
  const auto [separator, attribute] = call.bind({{"d", Value::string("")}, {"attribute", Value::none()}});
  const Values parts = pick(call.space, iterate(call.space, call.self), attribute);
  const std::string_view between = toText(call.space, separator);
  TracedText result;
  for (const Value &part : parts) {
    call.space.append(result, &part == parts.data() ? "" : between);
    call.space.append(result, toText(call.space, part));
  }
  return call.space.string(result);
}

/// The call of the filter or test that argument `position` names, with the arguments after it.
Call delegated(const Call &call, size_t position, Value input) {
  Call inner = call;
  inner.name = call.positional[position].asText();
  inner.self = input;
  inner.positional = call.positional.subspan(position + 1);
  return inner;
}

Value map(const Call &call) {
  Workspace &space = call.space;
  if (!call.self.isTrue())
    return space.generator({});
  const Values inputs = iterate(space, call.self);
  if (!call.positional.empty())
    return space.generator(transform(space, inputs, [&](Value item) { return applyFilter(delegated(call, 0, item)); }));
  const auto [attribute, fallback] = call.bind({"attribute", {"default", Value::none()}});
  return space.generator(pick(space, inputs, attribute, fallback));
}

template <bool kKeeps, bool kByAttribute> Value select(const Call &call) {
  if (!call.self.isTrue())
    return call.space.generator({});
  if (kByAttribute && call.positional.empty())
    fail(quote(call.name), " needs the name of an attribute");
  const size_t testPosition = kByAttribute ? 1 : 0;
  const Values inputs = iterate(call.space, call.self);
  const Values tested = pick(call.space, inputs, kByAttribute ? call.positional[0] : Value::none());
  const bool hasTest = call.positional.size() > testPosition;
  std::vector<Value> kept;
  call.space.spend(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    if ((hasTest ? applyTest(delegated(call, testPosition, tested[i])) : tested[i]).isTrue() == kKeeps)
      call.space.append(kept, inputs[i]);
  return call.space.generator(call.space.sequence(Kind::List, kept).items());
}

Value sort(const Call &call) {
  const auto [descending, caseSensitive, attribute] =
      call.bind({{"reverse", Value::none()}, {"case_sensitive", Value::none()}, {"attribute", Value::none()}});
  Workspace &space = call.space;
  const Values inputs = iterate(space, call.self);
  // Each key is a list with an item for each attribute, so equal items need not have an order.
  const Values attributes =
      attribute.is(Kind::String) ? splitAt(space, attribute.asText(), ',') : Values(&attribute, 1);
  const Values keys = transform(space, inputs, [&](Value item) {
    return Value::sequence(Kind::List, transform(space, attributes, [&](Value path) {
                             return keysOf(space, {&item, 1}, path, caseSensitive).front();
                           }));
  });
  return Value::sequence(Kind::List, sortBy(space, inputs, keys, descending.isTrue()));
}

Value sortDict(const Call &call) {
  const auto [caseSensitive, by, descending] =
      call.bind({{"case_sensitive", Value::none()}, {"by", Value::string("key")}, {"reverse", Value::none()}});
  if (by.asText() != "key" && by.asText() != "value")
    fail("'dictsort' sorts by 'key' or 'value', not by ", quote(by.asText()));
  const Values pairs = viewOf(call.space, call.self, Kind::DictItems).items();
  const Values keys = keysOf(call.space, pairs, Value::integer(by.asText() == "key" ? 0 : 1), caseSensitive);
  return Value::sequence(Kind::List, sortBy(call.space, pairs, keys, descending.isTrue()));
}

Values keysFromArguments(const Call &call, Values inputs) {
  const auto [caseSensitive, attribute] = call.bind({{"case_sensitive", Value::none()}, {"attribute", Value::none()}});
  return keysOf(call.space, inputs, attribute, caseSensitive);
}

Value unique(const Call &call) {
  const Values inputs = iterate(call.space, call.self), keys = keysFromArguments(call, inputs);
  std::vector<Value> seen, kept;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (compare(call.space, Comparison::In, checkedKey(call.space, keys[i]), Value::sequence(Kind::List, seen)))
      continue;
    call.space.append(seen, keys[i]);
    call.space.append(kept, inputs[i]);
  }
  return call.space.generator(call.space.sequence(Kind::List, kept).items());
}

template <Comparison kBetter> Value extreme(const Call &call) {
  const Values inputs = iterate(call.space, call.self), keys = keysFromArguments(call, inputs);
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i)
    if (compare(call.space, kBetter, keys[i], keys[best]))
      best = i;
  return inputs.empty() ? Value() : inputs[best];
}

Value sum(const Call &call) {
  auto [attribute, total] = call.bind({{"attribute", Value::none()}, {"start", Value::integer(0)}});
  for (const Value item : pick(call.space, iterate(call.space, call.self), attribute)) {
    call.space.spend();
    total = calculate(call.space, Arithmetic::Add, total, item);
  }
  return total;
}

Value batch(const Call &call) {
  const auto [count, filler] = call.bind({"linecount", {"fill_with", Value::none()}});
  if (count.asInteger() < 1)
    fail("'batch' needs a count of at least 1");
  const size_t size = count.asInteger();
  std::vector<Value> rows;
  for (Values rest = iterate(call.space, call.self); !rest.empty();) {
    const Values taken = rest.first(std::min(size, rest.size()));
    const std::span<Value> row = call.space.array(filler.is(Kind::None) ? taken.size() : size);
    std::fill(std::ranges::copy(taken, row.begin()).out, row.end(), filler);
    call.space.append(rows, Value::sequence(Kind::List, row));
    rest = rest.subspan(taken.size());
  }
  return call.space.generator(call.space.sequence(Kind::List, rows).items());
}

constexpr Builtin kFilters[] = {
    {"length", length},
    {"count", length},
    {"list", list},
    {"items", items},
    {"first", first},
    {"last", last},
    {"reverse", reverse},
    {"join", join},
    {"map", map},
    {"select", select<true, false>},
    {"reject", select<false, false>},
    {"selectattr", select<true, true>},
    {"rejectattr", select<false, true>},
    {"sort", sort},
    {"dictsort", sortDict},
    {"unique", unique},
    {"min", extreme<Comparison::Less>},
    {"max", extreme<Comparison::Greater>},
    {"sum", sum},
    {"batch", batch},
};

} // namespace

std::span<const Builtin> sequenceFilters() { return kFilters; }

} // namespace mlac::jinja
