#include "text/grammar/Grammar.h"

#include "support/Error.h"
#include "support/Json.h"
#include "text/grammar/ChildProcess.h"
#include "text/grammar/Complaints.h"
#include "text/grammar/StructuralTag.h"

#include <xgrammar/matcher.h>

#include <ctime>
#include <future>
#include <map>
#include <semaphore>

namespace mlac {
namespace {

/// Each may take the whole limit of memory.
constexpr int kMostChildren = 4;

std::chrono::nanoseconds threadTime() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

struct Compiled {
  xgrammar::CompiledGrammar grammar;
  std::vector<int> banned; ///< in order: the special tokens that could pass for text, but are left out of it
  std::chrono::milliseconds maskTime;
};

class Matcher final : public Constraint {
public:
  explicit Matcher(std::shared_ptr<const Compiled> compiled)
      : compiled(std::move(compiled)), matcher(this->compiled->grammar) {}

  bool fillMask(std::span<uint32_t> mask) override {
    if (matcher.IsTerminated()) {
      std::ranges::fill(mask, 0);
      for (const int token : matcher.GetStopTokenIds())
        mask[token / 32] |= 1U << token % 32;
      return true;
    }
    int64_t words = std::ssize(mask);
    DLTensor tensor = {mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    const std::chrono::nanoseconds most = compiled->maskTime;
    spent = std::max(spent - most / kMasksToRecover, std::chrono::nanoseconds(0));
    timed([&] { return matcher.FillNextTokenBitmask(&tensor); });
    if (spent > most)
      fail("the grammar is too ambiguous: finding the next tokens takes longer than the limit of ",
           compiled->maskTime.count(), " ms, and a ", kMasksToRecover, "th of that for each further token");
    for (const int token : compiled->banned)
      mask[token / 32] &= ~(1U << token % 32);
    if (const int used = compiled->grammar.GetTokenizerInfo().GetVocabSize() % 32; used > 0)
      mask.back() &= (1U << used) - 1;
    return true;
  }

  bool accept(int token) override {
    // A job that ignores end tokens gets only more of them.
    if (matcher.IsTerminated() && std::ranges::count(matcher.GetStopTokenIds(), token) > 0) {
      ++furtherEnds;
      return true;
    }
    return !std::ranges::binary_search(compiled->banned, token) && timed([&] { return matcher.AcceptToken(token); });
  }
  void rollBack(int count) override {
    const int ends = std::min(count, furtherEnds);
    furtherEnds -= ends;
    matcher.Rollback(count - ends);
  }

private:
  /// Other jobs wait for every mask, so a grammar may be slow now and then, but not all the time.
  static constexpr int kMasksToRecover = 50;

  template <class Work> bool timed(Work work) {
    const auto start = threadTime();
    const bool result = work();
    spent += threadTime() - start;
    return result;
  }

  std::shared_ptr<const Compiled> compiled;
  xgrammar::GrammarMatcher matcher;
  std::chrono::nanoseconds spent = {}; ///< and not yet recovered
  int furtherEnds = 0;
};

class CompiledGrammar final : public Grammar {
public:
  explicit CompiledGrammar(Compiled parts) : compiled(std::make_shared<const Compiled>(std::move(parts))) {}

  std::shared_ptr<Constraint> start() const override { return std::make_shared<Matcher>(compiled); }
  int64_t bytes() const { return static_cast<int64_t>(compiled->grammar.MemorySizeBytes()); }

private:
  std::shared_ptr<const Compiled> compiled;
};

/// The grammars that were used last. One that is being compiled is there too, so that its twins wait for it.
class Cache {
public:
  using Entry = std::shared_ptr<const CompiledGrammar>;

  explicit Cache(int64_t capacity) : capacity(capacity) {}

  Entry find(const std::string &key, const std::function<Entry()> &make) {
    std::unique_lock lock(mutex);
    const auto [place, isNew] = slots.try_emplace(key);
    place->second.lastUse = ++clock;
    if (!isNew) {
      const std::shared_future<Entry> entry = place->second.entry;
      lock.unlock();
      return entry.get();
    }
    std::promise<Entry> promise;
    place->second.entry = promise.get_future();
    lock.unlock();
    try {
      Entry made = make();
      promise.set_value(made);
      lock.lock();
      used += place->second.bytes = made->bytes() + std::ssize(key);
      while (used > capacity)
        evict();
      return made;
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      slots.erase(place);
      throw;
    }
  }

private:
  struct Slot {
    std::shared_future<Entry> entry;
    int64_t lastUse = 0;
    int64_t bytes = 0; ///< 0 until it is compiled
  };

  void evict() {
    const auto oldest = std::ranges::min_element(
        slots, {}, [](const auto &slot) { return std::pair(slot.second.bytes == 0, slot.second.lastUse); });
    used -= oldest->second.bytes;
    slots.erase(oldest);
  }

  std::mutex mutex;
  std::map<std::string, Slot> slots;
  int64_t capacity, used = 0, clock = 0;
};

/// The first mask is made too, so that a grammar with no way to start is refused, and fails no job.
std::string compileAndSerialise(const GrammarSpec &spec, const xgrammar::TokenizerInfo &vocabulary,
                                std::chrono::milliseconds maskTime) {
  const std::string tag = structuralTagOf(spec);
  std::string serialised;
  refuseComplaints("the grammar cannot be enforced", [&] {
    xgrammar::GrammarCompiler compiler(vocabulary, /*max_threads=*/1);
    const xgrammar::CompiledGrammar grammar = compiler.CompileStructuralTag(tag);
    std::vector<uint32_t> mask(xgrammar::GetBitmaskSize(vocabulary.GetVocabSize()));
    CompiledGrammar({grammar, {}, maskTime}).start()->fillMask(mask);
    if (std::ranges::count(mask, 0U) == std::ssize(mask))
      fail("it allows no text");
    serialised = grammar.SerializeJSON();
  });
  return serialised;
}

} // namespace

struct GrammarCompiler::Parts {
  Tokenizer tokenizer;
  int vocabularySize;
  std::vector<int> endTokens;
  GrammarLimits limits;
  Cache cache{limits.cacheBytes};
  std::counting_semaphore<> children{kMostChildren};
  std::once_flag vocabularyRead = {};
  std::optional<xgrammar::TokenizerInfo> vocabulary = {};

  const xgrammar::TokenizerInfo &readVocabulary() {
    std::call_once(vocabularyRead, [&] {
      std::vector<std::string> tokens(vocabularySize);
      for (int token = 0; token < vocabularySize; ++token)
        tokens[token] = tokenizer.bytesOf(token);
      vocabulary.emplace(tokens, xgrammar::VocabType::RAW, vocabularySize, endTokens);
    });
    return vocabulary.value(); // NOLINT(bugprone-unchecked-optional-access): just made
  }

  std::vector<int> bannedIn(const GrammarSpec &spec) const {
    const std::string tag =
        spec.kind == GrammarSpec::Kind::StructuralTag ? parseJsonObject(spec.source, "the structural tag").dump() : "";
    const std::string spelt = tag + spec.reasoningEnd;
    std::vector<int> banned;
    for (int token = 0; token < vocabularySize; ++token)
      if (tokenizer.isSpecial(token) && std::ranges::count(endTokens, token) == 0 &&
          spelt.find(tokenizer.bytesOf(token)) == std::string::npos)
        banned.push_back(token);
    return banned;
  }

  /// XGrammar cannot be interrupted, and bounds neither its memory nor its recursion. So it works in a child process.
  Cache::Entry compile(const GrammarSpec &spec) {
    const xgrammar::TokenizerInfo &tokens = readVocabulary();
    children.acquire();
    const std::shared_ptr<void> releaser(nullptr, [&](void *) { children.release(); });
    const std::string serialised = runInChild("compiling the grammar", limits.compileTime, limits.compileBytes,
                                              [&] { return compileAndSerialise(spec, tokens, limits.maskTime); });
    const auto loaded = xgrammar::CompiledGrammar::DeserializeJSON(serialised, tokens);
    if (const auto *error = std::get_if<xgrammar::SerializationError>(&loaded))
      fail("the compiled grammar cannot be read: ", std::visit([](const auto &each) { return each.what(); }, *error));
    return std::make_shared<const CompiledGrammar>(Compiled{std::get<0>(loaded), bannedIn(spec), limits.maskTime});
  }
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, int vocabularySize, std::vector<int> endTokens,
                                 GrammarLimits limits)
    : parts(std::make_unique<Parts>(std::move(tokenizer), vocabularySize, std::move(endTokens), limits)) {}

GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::isAvailable() { return true; }

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSpec &spec) const {
  if (std::ssize(spec.source) > parts->limits.sourceBytes)
    fail("the schema or grammar has ", formatBytes(std::ssize(spec.source)), ", and the limit is ",
         formatBytes(parts->limits.sourceBytes));
  if (parts->endTokens.empty())
    fail("structured output needs an end token, and this model has none");
  const std::string key =
      concat(static_cast<int>(spec.kind), " ", spec.reasoningEnd.size(), " ", spec.reasoningEnd, spec.source);
  return parts->cache.find(key, [&] { return parts->compile(spec); });
}

} // namespace mlac
