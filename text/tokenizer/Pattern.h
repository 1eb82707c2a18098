#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace mlac {

/// A regular expression from a model's files, compiled to native code by PCRE2. Threads may share one.
class Pattern {
public:
  /// `expression` is in Oniguruma's syntax, which `tokenizers` uses.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  /// Whether `text` starts with a match, as with Python's `re.match`. End the pattern in `\z` to match all of it.
  /// Refuses text that is not UTF-8, or on which the pattern backtracks too much.
  bool matchesStartOf(std::string_view text) const;

  struct Match {
    size_t begin, end;
  };

  /// The memory that one thread needs for matching.
  class Search {
  public:
    explicit Search(const Pattern &pattern);
    Search(const Search &) = delete;
    Search &operator=(const Search &) = delete;
    ~Search();

    /// The first match at or after `offset`. `text` must be valid UTF-8, which is not checked.
    std::optional<Match> find(std::string_view text, size_t offset);

  private:
    struct State;
    std::unique_ptr<State> state;
  };

private:
  explicit Pattern(const std::string &pcre2Expression);

  struct Code;
  std::shared_ptr<const Code> code;
};

} // namespace mlac
