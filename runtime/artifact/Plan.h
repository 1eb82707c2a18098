// One rank's plan, as the compiler writes it and the runtime executes it. docs/reference/artifact.md has the JSON.
#pragma once

#include "runtime/artifact/CacheGroup.h"
#include "runtime/artifact/ExpertPool.h"
#include "runtime/artifact/Formula.h"
#include "runtime/artifact/Work.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlac {

enum class Space : uint8_t {
  Weights,
  Scratch,
  Cache,
  Logits,        ///< float32 [outputs, vocabulary]
  NextTokens,    ///< int32 [outputs]
  States,        ///< float32 [tokens, stateWidth]: what a step keeps for a draft
  EarlierStates, ///< the same shape: what a draft's step starts from
  // Only where the experts are offloaded.
  Mailbox,
  Places, ///< int32 for each expert, pool by pool
  Pool,   ///< the address's group is the pool, and its offset the number of a matrix
  HostWeights
};
constexpr size_t kSpaceCount = static_cast<size_t>(Space::HostWeights) + 1;

struct Address {
  Space space = Space::Scratch;
  int64_t offset = 0;
  int64_t offsetPerRow = 0; ///< in the cache: further bytes, for each row that its group can hold
  int group = 0;            ///< in the cache or a pool
};

struct Kernel {
  std::string name;
  int threads = 1;
  int sharedBytes = 0;
  int64_t entry = 0;           ///< CPU: where it starts in the code image
  std::vector<Work> work = {}; ///< for each part
};

/// Weights of which a launch reads only those that its input picks.
struct Selection {
  int64_t bytesEach = 0;
  int count = 0;                  ///< for each token, where each reads its own
  std::optional<Address> counter; ///< otherwise, the int32 that holds the number
};

/// An exchange among the ranks, in place. Afterwards each rank's rows hold the same.
struct Collective {
  enum class Kind : uint8_t {
    AllReduce, ///< sums the rows, which are f32
    AllGather  ///< each row starts with this rank's part, and ends up with all of them in order
  };

  Kind kind = Kind::AllReduce;
  int64_t rowBytes = 0;
  std::vector<int64_t> partBytes; ///< of a gather, for each rank
};

struct Launch {
  int kernel = 0;
  std::vector<Formula> blocks; ///< for each part
  std::vector<Address> pointers;
  std::string label;       ///< the layers that it computes
  int64_t weightBytes = 0; ///< read whatever the input is
  std::vector<Selection> selections;
  /// Where not 0, this launch and the next `loopLength - 1` run once for each piece of `loopPages` pages.
  int loopLength = 0, loopPages = 0;
  /// Runs in place of a kernel. The launch then has one pointer, to the rows, and its blocks count them.
  std::optional<Collective> collective = {};
  std::optional<int> starts = {};          ///< the host's program that its kernel hands over to
  std::optional<ExpertLayer> streams = {}; ///< the experts that must all be in their pool before it
};

/// Which of a step's sequences a program decodes. The others are prompt chunks.
struct Decoding {
  int rows = 1;        ///< the most that they have together. Those of one token go first
  int chunkTokens = 1; ///< the most in one of them
  int chunkDepth = 0;  ///< the cached tokens that a chunk needs for each of its own
};

struct Program {
  std::string name;
  int maxTokens = 0;
  std::optional<int> maxContext;
  int64_t scratchBytes = 0;
  std::vector<Launch> launches;
  Decoding decoding = {};
  bool streams = false; ///< whether any launch does
  /// Of a draft: so many of its last launches write no cache, and a step without outputs leaves them out.
  int guessLaunches = 0;
};

struct HostProgram {
  ExpertLayer layer;
  Program program;
};

/// Routed experts in the memory of a GPU's host.
struct Offload {
  /// The experts that may be on their way to the GPU during a step that does not stream.
  static constexpr int kMostMoves = 4;

  int64_t weightBytes = 0, mailboxBytes = 0;
  std::vector<ExpertPool> pools = {};
  std::vector<Kernel> kernels = {}; ///< the CPU's
  std::vector<HostProgram> programs = {};

  int experts() const;
  /// Among those of all pools.
  int firstExpertOf(const ExpertLayer &layer) const;
  bool has(const ExpertLayer &layer) const;

  // What a GPU needs: to hold a share of the experts; for those that come from the host; and for that together with
  // the places of a streamed layer.
  int64_t heldBytes(double share) const;
  int64_t stagingBytes(bool streams) const;
  int64_t transferBytes(bool streams) const;
};

/// The checkpoint's draft layer, which is a second entry point over the same weights and pages.
struct DraftEntry {
  std::vector<Program> programs = {};
  int64_t weightBytes = 0; ///< its own share of the plan's
  int64_t rowBytes = 0;    ///< its share of the first cache group's
  int64_t hostWeightBytes = 0;
};

struct Plan {
  int vocabulary = 0;
  int maxContext = 0;
  std::vector<int> endTokens;
  int64_t weightBytes = 0;
  std::vector<CacheGroup> cacheGroups; ///< at least one. Those that keep everything come first
  std::vector<Kernel> kernels;
  std::vector<Program> programs; ///< a step runs the first that admits it
  /// The config's key that holds `maxContext` below the model's positions, such as "index_topk". Mostly empty.
  std::string contextKey = {};
  bool drawsTokens = false;             ///< whether a step follows its `Draw`s. Otherwise its choice is greedy
  std::optional<int> redrawKernel = {}; ///< see abi/Redraw.h. Without one, the host applies masks and penalties
  int stateWidth = 0;
  DraftEntry draft = {};
  Offload offload = {};

  bool offloads() const { return !offload.pools.empty(); }
  /// Those of the image of the CPU's code.
  const std::vector<Kernel> &cpuKernels() const { return offloads() ? offload.kernels : kernels; }
  bool hasDraft() const { return !draft.programs.empty(); }
  /// Of both entry points.
  std::vector<const Program *> allPrograms() const;
  /// For an engine that takes no draft steps. The model still keeps states, and the host the draft's experts.
  Plan withoutDraftSteps() const;
  /// For counting what the model needs by itself. It cannot run.
  Plan withoutDraft() const;

  /// "the model's limit of 2048", and why where that is not plain.
  std::string describeContextLimit() const;

  /// Of the groups that keep everything.
  int64_t cacheBytesPerToken() const;
  /// What the windows of a sequence that decodes hold at most, beside that.
  int64_t cacheBytesPerSequence() const;
  /// Both, for a sequence of this length.
  int64_t cacheBytesFor(int tokens) const;
  /// The tokens that a cache of this size holds, in sequences that are as long as they may be.
  int64_t cacheTokensIn(int64_t bytes) const;

  std::string serialise() const;
  /// Refuses a plan whose numbers contradict each other. `version` is the format's.
  static Plan parse(std::string_view text, const std::string &origin, int version);
};

/// A part of `Plan::parse`. It leaves the launches to that.
void checkOffload(const Plan &plan);

} // namespace mlac
