#include "text/jinja/Parser.h"

#include "text/jinja/ExpressionParser.h"

#include <utility>

namespace mlac::jinja {
namespace {

using Form = Statement::Form;
using Type = Token::Type;

/// Each `parse` function starts after the tag's name, and stops before the `%}` of the statement's last tag.
class Parser {
public:
  explicit Parser(std::string_view source) : cursor(tokenize(source)) {}

  Statement run() {
    Statement root;
    while (!cursor.at(Type::End))
      parseStatement(root.body.emplace_back());
    return root;
  }

private:
  void endTag() { cursor.expect(Type::TagEnd, "'%}'"); }

  /// Reads statements up to one of the tags in `ends`, the last of which closes `owner`, and returns its name.
  std::string_view parseBody(const Statement &owner, std::vector<Statement> &body,
                             std::initializer_list<std::string_view> ends) {
    const TokenCursor::Nested nested(cursor);
    cursor.accept(":");
    endTag();
    while (!cursor.at(Type::End)) {
      for (const std::string_view end : ends) {
        if (cursor.at(Type::TagBegin) && cursor.at(end, 1)) {
          cursor.next();
          return cursor.next().text;
        }
      }
      parseStatement(body.emplace_back());
    }
    throw SyntaxError(owner.line, "the block is not closed with " + quote(*std::rbegin(ends)));
  }

  void parseStatement(Statement &statement) {
    const Token &token = cursor.next();
    statement.line = token.line;
    if (token.type == Type::Text) {
      statement.form = Form::Text;
      statement.text = token.text;
    } else if (token.type == Type::PrintBegin) {
      statement.form = Form::Print;
      statement.value = expressions.expressions();
      cursor.expect(Type::PrintEnd, "'}}'");
    } else {
      parseTag(statement, cursor.expect(Type::Name, "the name of a tag"));
      endTag();
    }
  }

  void parseTag(Statement &statement, const std::string &tag) {
    if (tag == "if")
      parseIf(statement);
    else if (tag == "for")
      parseFor(statement);
    else if (tag == "break" || tag == "continue")
      parseJump(statement, tag);
    else if (tag == "set")
      parseSet(statement);
    else if (tag == "filter")
      parseCapture(statement, expressions.filter(expressions.blockText()), "endfilter");
    else if (tag == "macro")
      parseMacro(statement);
    else if (tag == "call")
      parseCallBlock(statement);
    else if (tag == "with")
      parseWith(statement);
    else if (tag == "generation")
      parseBody(statement, statement.body, {"endgeneration"});
    else
      parseUnsupported(statement, tag);
  }

  void parseIf(Statement &statement) {
    statement.form = Form::If;
    for (std::string_view tag = "if"; tag != "endif";) {
      Statement &branch = statement.body.emplace_back();
      branch.form = Form::Branch;
      if (tag != "else")
        branch.condition = expressions.expressions();
      tag = branch.condition ? parseBody(statement, branch.body, {"elif", "else", "endif"})
                             : parseBody(statement, branch.body, {"endif"});
    }
  }

  void parseFor(Statement &statement) {
    statement.form = Form::For;
    statement.target = expressions.targets();
    cursor.expect("in");
    statement.value = expressions.loopSource();
    if (cursor.accept("if"))
      statement.condition = expressions.expression();
    statement.recursive = cursor.accept("recursive");
    const bool wasInLoop = std::exchange(inLoop, true);
    const std::string_view end = parseBody(statement, statement.body, {"else", "endfor"});
    inLoop = wasInLoop && !statement.recursive;
    if (end == "else")
      parseBody(statement, statement.otherwise, {"endfor"});
    inLoop = wasInLoop;
  }

  void parseJump(Statement &statement, const std::string &tag) {
    if (!inLoop)
      cursor.refuse(quote(tag) + " is outside a loop");
    statement.form = tag == "break" ? Form::Break : Form::Continue;
  }

  void parseSet(Statement &statement) {
    statement.target = expressions.targets();
    if (!cursor.accept("="))
      return parseCapture(statement, expressions.blockText(), "endset");
    statement.form = Form::Set;
    statement.value = expressions.expressions();
  }

  void parseCapture(Statement &statement, ExpressionPtr value, std::string_view end) {
    while (cursor.accept("|"))
      value = expressions.filter(std::move(value));
    statement.form = Form::Capture;
    statement.value = std::move(value);
    parseBody(statement, statement.body, {end});
  }

  void parseMacro(Statement &statement) {
    statement.form = Form::Macro;
    statement.text = expressions.name()->text;
    parseParameters(statement);
    parseMacroBody(statement, "endmacro");
  }

  void parseCallBlock(Statement &statement) {
    statement.form = Form::CallBlock;
    statement.text = "caller";
    if (cursor.at("("))
      parseParameters(statement);
    statement.value = expressions.expression();
    if (statement.value->form != Expression::Form::Call)
      cursor.refuse("'call' must be followed by a call, such as name(arguments)");
    parseMacroBody(statement, "endcall");
  }

  void parseParameters(Statement &statement) {
    cursor.expect("(");
    while (!cursor.accept(")")) {
      if (!statement.bindings.empty())
        cursor.expect(",");
      Binding &parameter = statement.bindings.emplace_back();
      parameter.target = expressions.name();
      if (cursor.accept("="))
        parameter.value = expressions.expression();
    }
  }

  void parseMacroBody(Statement &statement, std::string_view end) {
    const bool wasInLoop = std::exchange(inLoop, false);
    const Statement::Extras outer = std::exchange(cursor.extras, {});
    parseBody(statement, statement.body, {end});
    const Statement::Extras inner = statement.extras = cursor.extras;
    cursor.extras = {outer.caller || inner.caller, outer.varargs || inner.varargs, outer.kwargs || inner.kwargs};
    inLoop = wasInLoop;
  }

  void parseWith(Statement &statement) {
    while (!cursor.at(Type::TagEnd)) {
      if (!statement.bindings.empty())
        cursor.expect(",");
      Binding &binding = statement.bindings.emplace_back();
      binding.target = expressions.targets();
      cursor.expect("=");
      binding.value = expressions.expression();
    }
    parseBody(statement, statement.body, {"endwith"});
  }

  /// A tag that needs another file is an error only where it is reached, as in Jinja.
  void parseUnsupported(Statement &statement, const std::string &tag) {
    if (tag.starts_with("end") || tag == "else" || tag == "elif")
      cursor.refuse(quote(tag) + " does not belong to the innermost open block");
    statement.form = Form::Unsupported;
    statement.text = "the tag " + quote(tag);
    if (tag != "include" && tag != "import" && tag != "from" && tag != "extends")
      cursor.refuse(statement.text + " is not supported");
    while (!cursor.at(Type::TagEnd))
      cursor.next();
  }

  TokenCursor cursor;
  ExpressionParser expressions{cursor};
  bool inLoop = false;
};

} // namespace

Statement parse(std::string_view source) { return Parser(source).run(); }

} // namespace mlac::jinja
