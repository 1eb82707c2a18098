#include "text/jinja/ExpressionParser.h"

#include "text/jinja/Limits.h"
#include "text/jinja/Numbers.h"

namespace mlac::jinja {
namespace {

using Type = Token::Type;

struct ComparisonSymbol {
  std::string_view word;
  Comparison comparison;
};

constexpr ComparisonSymbol kComparisonSymbols[] = {{"==", Comparison::Equal},  {"!=", Comparison::NotEqual},
                                                   {"<", Comparison::Less},    {"<=", Comparison::LessOrEqual},
                                                   {">", Comparison::Greater}, {">=", Comparison::GreaterOrEqual},
                                                   {"in", Comparison::In},     {"not", Comparison::NotIn}};

template <class Symbol, size_t kCount>
const Symbol *symbolAt(const TokenCursor &cursor, const Symbol (&table)[kCount]) {
  for (const Symbol &symbol : table)
    if (cursor.at(symbol.word))
      return &symbol;
  return nullptr;
}

} // namespace

ExpressionPtr ExpressionParser::node(Form form, ExpressionPtr first) {
  auto result = std::make_unique<Expression>();
  result->form = form;
  result->line = cursor.line();
  if (first)
    add(*result, std::move(first));
  return result;
}

ExpressionPtr ExpressionParser::constant(Value value) {
  ExpressionPtr result = node(Form::Constant);
  result->constant = value;
  return result;
}

void ExpressionParser::add(Expression &parent, ExpressionPtr operand) {
  parent.height = std::max(parent.height, operand->height + 1);
  if (parent.height > kMaxExpressionHeight)
    cursor.refuse(concat("an expression chains more than the limit of ", kMaxExpressionHeight, " operations"));
  parent.operands.push_back(std::move(operand));
}

ExpressionPtr ExpressionParser::tuple(ExpressionPtr (ExpressionParser::*element)()) {
  ExpressionPtr result = (this->*element)();
  if (!cursor.at(","))
    return result;
  result = node(Form::Tuple, std::move(result));
  while (cursor.accept(",") && !cursor.at(")") && !cursor.at(Type::TagEnd) && !cursor.at(Type::PrintEnd))
    add(*result, (this->*element)());
  return result;
}

ExpressionPtr ExpressionParser::name() {
  if (!cursor.at(Type::Name))
    cursor.refuseToken("a name");
  ExpressionPtr result = word();
  if (result->form != Form::Name)
    cursor.refuse("cannot assign to a constant");
  return result;
}

ExpressionPtr ExpressionParser::target() {
  const TokenCursor::Nested nested(cursor);
  if (cursor.accept("(")) {
    ExpressionPtr result = targets();
    cursor.expect(")");
    return result;
  }
  ExpressionPtr result = name();
  if (cursor.accept(".")) {
    result = node(Form::Attribute, std::move(result));
    result->text = cursor.expect(Type::Name, "a name");
  }
  return result;
}

ExpressionPtr ExpressionParser::expression() {
  const TokenCursor::Nested nested(cursor);
  ExpressionPtr result = disjunction();
  while (cursor.accept("if")) {
    result = node(Form::Conditional, std::move(result));
    add(*result, disjunction());
    if (cursor.accept("else"))
      add(*result, expression());
  }
  return result;
}

ExpressionPtr ExpressionParser::disjunction() {
  ExpressionPtr result = conjunction();
  while (cursor.accept("or")) {
    result = node(Form::Or, std::move(result));
    add(*result, conjunction());
  }
  return result;
}

ExpressionPtr ExpressionParser::conjunction() {
  ExpressionPtr result = negation();
  while (cursor.accept("and")) {
    result = node(Form::And, std::move(result));
    add(*result, negation());
  }
  return result;
}

ExpressionPtr ExpressionParser::negation() {
  if (!cursor.accept("not"))
    return comparison();
  const TokenCursor::Nested nested(cursor);
  return node(Form::Not, negation());
}

ExpressionPtr ExpressionParser::comparison() {
  ExpressionPtr result = arithmetic(0);
  if (symbolAt(cursor, kComparisonSymbols))
    result = node(Form::Comparison, std::move(result));
  while (const ComparisonSymbol *symbol = symbolAt(cursor, kComparisonSymbols)) {
    cursor.next();
    if (symbol->comparison == Comparison::NotIn)
      cursor.expect("in");
    result->comparisons.push_back(symbol->comparison);
    add(*result, arithmetic(0));
  }
  return result;
}

ExpressionPtr ExpressionParser::arithmetic(int leastPrecedence) {
  ExpressionPtr result = filtered();
  while (const ArithmeticSymbol *symbol = symbolAt(cursor, kArithmeticSymbols)) {
    if (symbol->precedence < leastPrecedence)
      break;
    result = node(Form::Arithmetic, std::move(result));
    result->arithmetic = symbol->arithmetic;
    cursor.next();
    add(*result, arithmetic(symbol->precedence + 1));
  }
  return result;
}

ExpressionPtr ExpressionParser::filtered() {
  ExpressionPtr result = unary();
  while (true) {
    if (cursor.accept("|"))
      result = filter(std::move(result));
    else if (cursor.accept("is"))
      result = test(std::move(result));
    else if (cursor.at("("))
      result = withArguments(node(Form::Call, std::move(result)));
    else
      return result;
  }
}

ExpressionPtr ExpressionParser::unary() {
  if (!cursor.at("-") && !cursor.at("+"))
    return postfix(primary());
  const TokenCursor::Nested nested(cursor);
  const Form form = cursor.next().text == "-" ? Form::Negative : Form::Positive;
  return node(form, unary());
}

ExpressionPtr ExpressionParser::postfix(ExpressionPtr value) {
  while (true) {
    if (cursor.accept("."))
      value = attribute(std::move(value));
    else if (cursor.accept("["))
      value = subscript(std::move(value));
    else if (cursor.at("("))
      value = withArguments(node(Form::Call, std::move(value)));
    else
      return value;
  }
}

ExpressionPtr ExpressionParser::primary() {
  if (cursor.at(Type::Name))
    return word();
  if (cursor.at(Type::Integer) || cursor.at(Type::Float))
    return number();
  if (cursor.accept("["))
    return collection(Form::List, "]");
  if (cursor.accept("{"))
    return collection(Form::Dict, "}");
  if (cursor.accept("(")) {
    ExpressionPtr result = cursor.at(")") ? node(Form::Tuple) : expressions();
    cursor.expect(")");
    return result;
  }
  if (!cursor.at(Type::String))
    cursor.refuseToken("an expression");
  ExpressionPtr result = node(Form::String);
  while (cursor.at(Type::String))
    result->text += cursor.next().text;
  return result;
}

ExpressionPtr ExpressionParser::word() {
  const std::string &text = cursor.next().text;
  if (text == "true" || text == "True" || text == "false" || text == "False")
    return constant(Value::boolean(text.ends_with("rue")));
  if (text == "none" || text == "None")
    return constant(Value::none());
  cursor.extras.caller |= text == "caller";
  cursor.extras.varargs |= text == "varargs";
  cursor.extras.kwargs |= text == "kwargs";
  ExpressionPtr result = node(Form::Name);
  result->text = text;
  return result;
}

ExpressionPtr ExpressionParser::number() {
  const Token &token = cursor.peek();
  const Value value = token.type == Type::Float ? parseFloat(token.text) : parseInteger(token.text, 0);
  if (!value.isNumber())
    cursor.refuse(quote(token.text) + " is not a number of at most 64 bits");
  cursor.next();
  return constant(value);
}

ExpressionPtr ExpressionParser::collection(Form form, std::string_view closer) {
  ExpressionPtr result = node(form);
  while (!cursor.at(closer)) {
    add(*result, expression());
    if (form == Form::Dict) {
      cursor.expect(":");
      add(*result, expression());
    }
    if (!cursor.accept(","))
      break;
  }
  cursor.expect(closer);
  return result;
}

ExpressionPtr ExpressionParser::attribute(ExpressionPtr value) {
  const bool isIndex = cursor.at(Type::Integer);
  ExpressionPtr result = node(isIndex ? Form::Item : Form::Attribute, std::move(value));
  if (isIndex)
    add(*result, number());
  else
    result->text = cursor.expect(Type::Name, "a name");
  return result;
}

ExpressionPtr ExpressionParser::subscript(ExpressionPtr value) {
  ExpressionPtr result = node(Form::Item, std::move(value));
  add(*result, cursor.at(":") ? constant(Value::none()) : expressions());
  if (cursor.at(":")) {
    result->form = Form::Slice;
    for (int bound = 0; bound < 2; ++bound) {
      const bool isGiven = cursor.accept(":") && !cursor.at(":") && !cursor.at("]");
      add(*result, isGiven ? expression() : constant(Value::none()));
    }
  }
  cursor.expect("]");
  return result;
}

ExpressionPtr ExpressionParser::filter(ExpressionPtr input) {
  ExpressionPtr result = node(Form::Filter, std::move(input));
  result->text = cursor.expect(Type::Name, "the name of a filter");
  return cursor.at("(") ? withArguments(std::move(result)) : std::move(result);
}

ExpressionPtr ExpressionParser::test(ExpressionPtr input) {
  const bool negated = cursor.accept("not");
  ExpressionPtr result = node(Form::Test, std::move(input));
  result->text = cursor.expect(Type::Name, "the name of a test");
  const bool atName = cursor.at(Type::Name) && !cursor.at("else") && !cursor.at("or") && !cursor.at("and");
  const bool atLiteral =
      cursor.at(Type::String) || cursor.at(Type::Integer) || cursor.at(Type::Float) || cursor.at("[") || cursor.at("{");
  if (cursor.at("("))
    result = withArguments(std::move(result));
  else if (atName || atLiteral) // x is divisibleby 3
    add(*result, postfix(primary()));
  return negated ? node(Form::Not, std::move(result)) : std::move(result);
}

ExpressionPtr ExpressionParser::argument() {
  if (cursor.accept("*"))
    return node(Form::UnpackedItems, expression());
  if (cursor.accept("**"))
    return node(Form::UnpackedKeywords, expression());
  if (!cursor.at(Type::Name) || !cursor.at("=", 1))
    return expression();
  ExpressionPtr result = node(Form::Keyword);
  result->text = cursor.next().text;
  cursor.next();
  add(*result, expression());
  return result;
}

ExpressionPtr ExpressionParser::withArguments(ExpressionPtr call) {
  cursor.expect("(");
  while (!cursor.at(")")) {
    ExpressionPtr next = argument();
    if (call->operands.back()->isSpecialArgument() && !next->isSpecialArgument())
      cursor.refuse("an argument without a name follows one with a name or a *");
    add(*call, std::move(next));
    if (!cursor.accept(","))
      break;
  }
  cursor.expect(")");
  return call;
}

} // namespace mlac::jinja
