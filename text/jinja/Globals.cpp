// The functions that every template has.
#include "text/jinja/Access.h"
#include "text/jinja/Builtins.h"
#include "text/jinja/Printing.h"
#include "text/jinja/Scope.h"
#include "text/jinja/Template.h"
#include "text/jinja/Unicode.h"

#include <chrono>
#include <ctime>

namespace mlac::jinja {
namespace {

class Namespace final : public Object {
public:
  explicit Namespace(Workspace &space) : attributes(space) {}

  std::string describe() const override { return "a namespace"; }
  bool isCallable() const override { return false; }
  void assign(std::string_view name, Value value) override { attributes.set(name, value); }

  Value attribute(std::string_view name) override {
    const Value *value = attributes.find(name);
    return value ? *value : Value::undefined(name);
  }

private:
  Scope attributes;
};

class Joiner final : public Object {
public:
  explicit Joiner(Value separator) : separator(separator) {}

  std::string describe() const override { return "a joiner"; }
  Value call(const Call &) override { return std::exchange(used, true) ? separator : Value::string(""); }

private:
  Value separator;
  bool used = false;
};

Value range(const Call &call) {
  const auto [first, second, step] = call.bind({"start", {"stop", Value::none()}, {"step", Value::integer(1)}});
  if (call.positional.size() == 1)
    return makeRange(call.space, {0, first.asInteger(), 1});
  return makeRange(call.space, {first.asInteger(), second.asInteger(), step.asInteger()});
}

Value dict(const Call &call) {
  if (call.positional.size() > 1)
    fail(quote(call.name), " takes at most one argument without a name");
  std::vector<Value> entries;
  for (const Value source : call.positional) {
    if (source.is(Kind::Undefined))
      fail("expected a dict, not ", source.describe());
    const Value pairs = source.is(Kind::Dict) ? viewOf(call.space, source, Kind::DictItems) : source;
    for (const Value pair : iterate(call.space, pairs))
      for (const Value part : unpack(call.space, pair, 2))
        call.space.append(entries, part);
  }
  return makeDict(call.space, call.space.join(entries, call.keywords));
}

Value makeNamespace(const Call &call) {
  auto *result = call.space.make<Namespace>(call.space);
  const Values entries = dict(call).items();
  for (size_t i = 0; i < entries.size(); i += 2)
    result->assign(entries[i].asText(), entries[i + 1]);
  return Value::object(result);
}

Value joiner(const Call &call) {
  return Value::object(call.space.make<Joiner>(call.bind({{"sep", Value::string(", ")}})[0]));
}

Value raiseException(const Call &call) { throw Rejection(std::string(toText(call.space, call.bind({"message"})[0]))); }

std::string formatDirective(const std::string &directive, const std::tm &time, int64_t microseconds) {
  if (directive == "%f")
    return std::to_string(1'000'000 + microseconds).substr(1);
  if (directive == "%z" || directive == "%Z") // Python's `now()` has no zone.
    return "";
  char text[128];
  const std::string_view result(text, std::strftime(text, sizeof text, directive.c_str(), &time));
  return repairUtf8(result); // A program that embeds the runtime may have set any locale.
}

Value formatNow(const Call &call) {
  const std::string_view format = call.bind({"format"})[0].asText();
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::time_t seconds = now / std::chrono::seconds(1);
  std::tm time = {};
  localtime_r(&seconds, &time);

  call.space.spend(16 * (1 + format.size())); // The C library is slow at this.
  TracedText result;
  for (std::string_view rest = format; !rest.empty();) {
    const size_t letter = rest.starts_with('%') ? rest.find_first_not_of("-_^#EO0123456789", 1) : kNowhere;
    const size_t length = letter == kNowhere ? firstCharacter(rest).size() : firstCharacters(rest, letter + 1).size();
    const std::string piece(rest.substr(0, length));
    const int64_t microseconds = now / std::chrono::microseconds(1) % 1'000'000;
    call.space.appendInPlaceOf(result, letter == kNowhere ? piece : formatDirective(piece, time, microseconds),
                               rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return call.space.string(result);
}

constexpr Builtin kGlobals[] = {
    {"range", range},    {"dict", dict},      {"namespace", makeNamespace},        {"joiner", joiner},
    {"cycler", nullptr}, {"lipsum", nullptr}, {"raise_exception", raiseException}, {"strftime_now", formatNow},
};

} // namespace

const Builtin *findGlobal(std::string_view name) { return findBuiltin(kGlobals, name); }

} // namespace mlac::jinja
