#include "text/jinja/Template.h"

#include "text/jinja/Interpreter.h"
#include "text/jinja/Json.h"
#include "text/jinja/Lexer.h"
#include "text/jinja/Parser.h"

#include <nlohmann/json.hpp>

namespace mlac::jinja {

Template::Template(std::string_view source, std::string origin) : origin(std::move(origin)) {
  if (source.size() > kMaxSourceBytes)
    fail(this->origin, ": the template has ", source.size(), " bytes, and the limit is ", kMaxSourceBytes);
  try {
    body = std::make_shared<const Statement>(parse(source));
  } catch (const SyntaxError &error) {
    fail(this->origin, ": line ", error.line, ": ", error.what());
  }
  survey(*body);
}

void Template::survey(const Statement &statement) {
  if (statement.form == Statement::Form::Text)
    texts.push_back(statement.text);
  for (const ExpressionPtr *part : {&statement.target, &statement.value, &statement.condition})
    survey(part->get());
  for (const Binding &binding : statement.bindings)
    survey(binding.value.get());
  for (const std::vector<Statement> *block : {&statement.body, &statement.otherwise})
    for (const Statement &inner : *block)
      survey(inner);
}

void Template::survey(const Expression *expression) {
  if (!expression)
    return;
  if (expression->form == Expression::Form::String)
    texts.push_back(expression->text);
  if (expression->form == Expression::Form::Name)
    names.insert(expression->text);
  for (const ExpressionPtr &operand : expression->operands)
    survey(operand.get());
}

std::string Template::render(const nlohmann::ordered_json &variables, const Limits &limits) const {
  return trace(variables, {}, limits).text;
}

TracedText Template::trace(const nlohmann::ordered_json &variables, std::span<const Source> sources,
                           const Limits &limits) const {
  Workspace space(limits);
  Interpreter interpreter(space);
  try {
    if (!variables.is_object())
      fail("the variables must be an object, not ", fromJson(space, variables).describe());
    // A template can reach only the variables that it names, so the others cost it nothing.
    std::vector<Value> named;
    for (const auto &[name, value] : variables.get_ref<const nlohmann::ordered_json::object_t &>())
      if (names.contains(name))
        named.insert(named.end(), {Value::string(name), fromJson(space, value)});
    for (const Source &source : sources)
      space.setAuthor(source.text, source.author);
    return interpreter.render(*body, named);
  } catch (const Rejection &) {
    throw;
  } catch (const Error &error) {
    fail(origin, ": ", interpreter.line() > 0 ? concat("line ", interpreter.line(), ": ") : "", error.what());
  }
}

} // namespace mlac::jinja
