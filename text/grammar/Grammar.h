// Structured output: schemas, patterns and grammars become constraints on tokens. XGrammar is the engine.
#pragma once

#include "text/grammar/Constraint.h"
#include "text/tokenizer/Tokenizer.h"

#include <chrono>

namespace mlac {

/// What an answer must look like.
struct GrammarSpec {
  enum class Kind : uint8_t {
    JsonSchema,   ///< `source` is the schema
    JsonObject,   ///< any object; there is no `source`
    Choice,       ///< `source` is a JSON list of strings, of which the answer is one
    Regex,        ///< `source` matches the whole answer
    Ebnf,         ///< `source` is in XGrammar's dialect, GBNF, and starts at the rule `root`
    StructuralTag ///< `source` is XGrammar's {"type": "structural_tag", "format": ...}, whose schemas are checked too
  };

  Kind kind = Kind::JsonObject;
  std::string source = {}; ///< a schema's properties come in the order in which this text has them
  /// Where not empty, any text comes first, up to and with this marker, and then up to two line breaks.
  std::string reasoningEnd = {};
};

struct GrammarLimits {
  int64_t sourceBytes = kMiB;
  std::chrono::milliseconds compileTime = std::chrono::seconds(10);
  int64_t compileBytes = 2 * kGiB;
  /// A constraint throws an Error once it has taken longer, since other jobs wait for it. Each mask earns a 50th back.
  std::chrono::milliseconds maskTime = std::chrono::seconds(1);
  int64_t cacheBytes = 256 * kMiB;
};

/// A compiled grammar. It never changes, any number of threads may use it at once, and it may outlive its compiler.
class Grammar {
public:
  virtual ~Grammar() = default;

  /// A constraint for one job, at the start of its answer. It allows an end token only where the answer is whole, and
  /// a special token only if a structural tag or `reasoningEnd` spells it.
  virtual std::shared_ptr<Constraint> start() const = 0;
};

/// Any number of threads may use one at once. Making one costs nothing: the first compile reads the vocabulary.
class GrammarCompiler {
public:
  /// `vocabularySize` is the model's: the length of a row of logits.
  GrammarCompiler(Tokenizer tokenizer, int vocabularySize, std::vector<int> endTokens, GrammarLimits limits = {});
  GrammarCompiler(const GrammarCompiler &) = delete;
  GrammarCompiler &operator=(const GrammarCompiler &) = delete;
  ~GrammarCompiler();

  /// False in a build without XGrammar, where `compile` throws an Error that says so.
  static bool isAvailable();

  /// Blocks for up to `compileTime`, unless the grammar is cached. Four compile at once, and further ones wait.
  /// Throws an Error that names the fault: bad syntax, a limit, or a keyword that cannot be enforced in full, with its
  /// place.
  std::shared_ptr<const Grammar> compile(const GrammarSpec &spec) const;

private:
  struct Parts;
  std::unique_ptr<Parts> parts;
};

} // namespace mlac
