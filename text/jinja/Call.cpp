#include "text/jinja/Call.h"

#include "support/Error.h"
#include "text/jinja/Access.h"

#include <algorithm>

namespace mlac::jinja {
namespace {

class Function final : public Object {
public:
  Function(const Builtin &builtin, Value self) : builtin(builtin), self(self) {}

  std::string describe() const override {
    return (self.is(Kind::Undefined) ? "the function " : "the method ") + quote(builtin.name);
  }

  Value call(const Call &call) override {
    if (!builtin.function)
      fail(describe(), " is not supported");
    Call bound = call;
    bound.name = builtin.name;
    bound.self = self;
    return builtin.function(bound);
  }

private:
  const Builtin &builtin;
  Value self;
};

} // namespace

Value Call::onlySelf() const {
  bind({}, {});
  return self;
}

const Value *Call::keyword(std::string_view wanted) const { return findEntry(space, keywords, Value::string(wanted)); }

void Call::addKeyword(std::string_view key, Value value) {
  if (keyword(key))
    fail("the argument ", quote(key), " is given twice");
  const Value entry[] = {Value::string(key), value};
  keywords = space.join(keywords, space.sequence(Kind::Dict, entry).items());
}

void Call::bind(std::span<const Parameter> parameters, std::span<Value> arguments) const {
  if (positional.size() > parameters.size())
    fail("too many arguments for ", quote(name), ", which takes ", parameters.size());
  const std::span<const Parameter> rest = parameters.subspan(positional.size());
  for (size_t i = 0; i < keywords.size(); i += 2)
    if (std::ranges::find(rest, keywords[i].asText(), &Parameter::name) == rest.end())
      fail("unexpected argument ", quote(keywords[i].asText()), " for ", quote(name));
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value *given = i < positional.size() ? &positional[i] : keyword(parameters[i].name);
    if (!given && parameters[i].required)
      fail(quote(name), " needs the argument ", quote(parameters[i].name));
    arguments[i] = given ? *given : parameters[i].fallback;
  }
}

const Builtin *findBuiltin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

Value functionValue(Workspace &space, const Builtin &builtin, Value self) {
  return Value::object(space.make<Function>(builtin, self));
}

} // namespace mlac::jinja
