// walk-grammars TOKENIZER END_TOKEN: compiles the grammar on each line of the input, and answers with a line of what it
// allows. See test_grammar.py.
#include "support/Error.h"
#include "support/Json.h"
#include "text/grammar/Grammar.h"

#include <iostream>
#include <random>

using namespace mlac;

namespace {

/// A model's vocabulary is larger than its tokenizer's, and need not fill the mask's last word.
constexpr int kPadding = 5, kMaxWalkTokens = 300;

class Walker {
public:
  Walker(const Tokenizer &tokenizer, int endToken)
      : tokenizer(tokenizer), endToken(endToken), mask((tokenizer.size() + kPadding + 31) / 32) {
    for (const char *closer : {"\"", "]", "}", ",", "<", ">", "/"})
      closers.push_back(tokenizer.encode(closer).front());
    closers.push_back(endToken);
  }

  /// The bytes of random tokens that the masks allow, or null if they do not end. Each is also taken back once.
  Json walk(Constraint &constraint) {
    std::vector<uint8_t> bytes;
    for (int step = 0; step < kMaxWalkTokens; ++step) {
      constraint.fillMask(mask);
      const int token = pick();
      if (!constraint.accept(token))
        fail("the mask allows token ", token, ", and the constraint does not");
      constraint.rollBack(1);
      constraint.accept(token);
      if (token == endToken)
        return bytes;
      std::ranges::copy(tokenizer.bytesOf(token), std::back_inserter(bytes));
    }
    return nullptr;
  }

  bool allows(Constraint &constraint, const std::string &text) {
    std::vector<int> tokens = tokenizer.encode(text);
    tokens.push_back(endToken);
    return std::ranges::all_of(tokens, [&](int token) {
      constraint.fillMask(mask);
      if (isAllowed(token) != constraint.accept(token))
        fail("the mask and the constraint differ on token ", token);
      return isAllowed(token);
    });
  }

private:
  bool isAllowed(int token) const { return (mask[token / 32] >> token % 32 & 1) != 0; }

  int pick() {
    if (const int closer = closers[random() % closers.size()]; isAllowed(closer))
      return closer;
    std::vector<int> allowed;
    for (int token = 0; token < 32 * std::ssize(mask); ++token)
      if (isAllowed(token))
        allowed.push_back(token);
    if (allowed.empty())
      fail("no token is allowed");
    return allowed[random() % allowed.size()];
  }

  const Tokenizer &tokenizer;
  int endToken;
  std::vector<uint32_t> mask;
  std::vector<int> closers;
  std::mt19937 random{1}; // NOLINT(bugprone-random-generator-seed): the same walks each time
};

} // namespace

int main(int, char **arguments) {
  const Tokenizer tokenizer(readFile(arguments[1], Tokenizer::kMaxFileBytes), arguments[1]);
  const int endToken = std::stoi(arguments[2]);
  Walker walker(tokenizer, endToken);
  std::optional<GrammarCompiler> compiler;
  std::weak_ptr<const Grammar> first;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    if (const Json limits = request.value("limits", Json::object()); !compiler || !limits.empty())
      compiler.emplace(tokenizer, tokenizer.size() + kPadding, std::vector{endToken},
                       GrammarLimits{.compileTime = std::chrono::milliseconds(limits.value("compile_ms", 60'000)),
                                     .compileBytes = limits.value("compile_bytes", kGiB),
                                     .maskTime = std::chrono::milliseconds(limits.value("mask_ms", 60'000)),
                                     .cacheBytes = limits.value("cache_bytes", kGiB)});
    Json reply = {{"answers", Json::array()}, {"allows", Json::array()}};
    try {
      const auto grammar = compiler->compile({request["kind"], request["source"], request.value("reasoning_end", "")});
      reply["is_first"] = grammar == first.lock();
      reply["first_is_kept"] = !first.expired();
      if (request.value("first", false))
        first = grammar;
      for (int walk = 0; walk < request.value("walks", 0); ++walk)
        reply["answers"].push_back(walker.walk(*grammar->start()));
      for (const std::string text : request.value("texts", Json::array()))
        reply["allows"].push_back(walker.allows(*grammar->start(), text));
    } catch (const Error &error) {
      reply["error"] = error.what();
    }
    std::cout << reply << '\n' << std::flush;
  }
}
