#include "text/tokenizer/Pattern.h"

#include "support/Error.h"
#include "support/Units.h"
#include "text/tokenizer/PatternSyntax.h"
#include "text/tokenizer/Utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <limits>

namespace mlac {
namespace {

/// Real patterns take a few steps for each byte. One that backtracks without end is stopped.
constexpr uint64_t kFreeSteps = 1'000'000, kStepsPerByte = 100;

/// Only a repeated group needs a stack, some tens of bytes each time round. This is address space until it is used.
constexpr int64_t kMaxStackBytes = kGiB;

template <class Object> using Owned = std::unique_ptr<Object, void (*)(Object *)>;

template <class Object> Owned<Object> own(Object *object, void (*release)(Object *)) {
  if (!object)
    throw std::bad_alloc();
  return {object, release};
}

PCRE2_SPTR codeUnits(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

std::string describe(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char *>(message);
}

} // namespace

struct Pattern::Code {
  Owned<pcre2_code> compiled;
  /// False where the system forbids writable code. PCRE2 then interprets the pattern.
  bool isNative;
};

Pattern Pattern::regex(std::string_view expression) { return Pattern(translateRegex(expression)); }

Pattern Pattern::literal(std::string_view text) { return Pattern(quoteLiteral(text)); }

Pattern::Pattern(const std::string &pcre2Expression) {
  // In Oniguruma, ^ and $ always match at each line, and only a line feed ends one.
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE errorOffset = 0;
  pcre2_code *compiled = pcre2_compile(codeUnits(pcre2Expression), pcre2Expression.size(), PCRE2_UTF | PCRE2_MULTILINE,
                                       &error, &errorOffset, context.get());
  if (!compiled)
    fail(describe(error));
  const bool isNative = pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE) == 0;
  code = std::make_shared<Code>(Code{own(compiled, pcre2_code_free), isNative});
}

bool Pattern::matchesStartOf(std::string_view text) const {
  if (findInvalidUtf8(text))
    fail("the text to match is not valid UTF-8");
  const std::optional<Match> match = Search(*this).find(text, 0);
  return match && match->begin == 0;
}

struct Pattern::Search::State {
  int match(std::string_view text, size_t offset) const {
    const auto run = code.isNative ? pcre2_jit_match : pcre2_match;
    return run(code.compiled.get(), codeUnits(text), text.size(), offset, PCRE2_NO_UTF_CHECK, result.get(),
               context.get());
  }

  const Code &code;
  Owned<pcre2_match_data> result = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack{nullptr, nullptr};
};

Pattern::Search::Search(const Pattern &pattern) : state(std::make_unique<State>(State{*pattern.code})) {}

Pattern::Search::~Search() = default;

std::optional<Pattern::Match> Pattern::Search::find(std::string_view text, size_t offset) {
  const uint64_t steps = kFreeSteps + kStepsPerByte * text.size();
  pcre2_set_match_limit(state->context.get(), std::min<uint64_t>(steps, std::numeric_limits<uint32_t>::max()));
  int status = state->match(text, offset);
  if (status == PCRE2_ERROR_JIT_STACKLIMIT && !state->stack) {
    state->stack = own(pcre2_jit_stack_create(kMiB, kMaxStackBytes, nullptr), pcre2_jit_stack_free);
    pcre2_jit_stack_assign(state->context.get(), nullptr, state->stack.get());
    status = state->match(text, offset);
  }
  if (status == PCRE2_ERROR_NOMATCH)
    return std::nullopt;
  if (status < 0)
    fail("a pattern backtracks too much on this text: ", describe(status));
  const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(state->result.get());
  return Match{bounds[0], bounds[1]};
}

} // namespace mlac
