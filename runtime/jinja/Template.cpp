#include "runtime/jinja/Template.h"

#include "runtime/jinja/Interpreter.h"
#include "runtime/jinja/Json.h"
#include "runtime/jinja/Lexer.h"
#include "runtime/jinja/Parser.h"

namespace mlac::jinja {

Template::Template(std::string_view source, std::string origin) : origin(std::move(origin)) {
  if (source.size() > kMaxSourceBytes)
    fail(this->origin, ": the template has ", source.size(), " bytes, and the limit is ", kMaxSourceBytes);
  try {
    body = std::make_shared<const Statement>(parse(source));
  } catch (const SyntaxError &error) {
    fail(this->origin, ": line ", error.line, ": ", error.what());
  }
}

std::string Template::render(const nlohmann::ordered_json &variables, const Limits &limits) const {
  Workspace space(limits);
  Interpreter interpreter(space);
  try {
    const Value dict = fromJson(space, variables);
    if (!dict.is(Kind::Dict))
      fail("the variables must be an object, not ", dict.describe());
    return interpreter.render(*body, dict);
  } catch (const Rejection &) {
    throw;
  } catch (const Error &error) {
    fail(origin, ": ", interpreter.line() > 0 ? concat("line ", interpreter.line(), ": ") : "", error.what());
  }
}

} // namespace mlac::jinja
