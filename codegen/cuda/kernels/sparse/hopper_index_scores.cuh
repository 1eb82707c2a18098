// The indexer's scores for prompts on sm_90a. A block takes eight neighbouring tokens over the same keys.
//
// Keys are the rows of wgmma's tiles, and the heads of a consumer's four tokens their columns, so the sum over the
// heads stays in a quad of lanes. Each warp has then scored 16 keys for four tokens. Through shared memory it gets all
// 64 for one token, whose list it keeps. The two consumers take turns at the tensor cores.
#pragma once

#include "pipeline.cuh"
#include "sparse/ranking.cuh"

namespace mlac {

template <const auto &S> class HopperIndexScores {
public:
  static constexpr int kWorkers = IndexScoresSpec::kWarps, kKeys = 64, kPanels = S.width / 64;
  /// Spare heads repeat the last, and have no weight.
  static constexpr int kHeads = padTo(S.heads, 32), kColumns = kGroupWarps * kHeads;

  struct alignas(1024) Keys {
    Panel panels[kPanels];
  };
  struct Scores {
    float ofTokens[kGroupWarps][kKeys + 8]; ///< padded, so that a quad's lanes write to other banks
  };
  using KeyRing = Ring<Keys, 4>;
  using ScoreRing = Ring<Scores, 2>;
  struct Shared {
    Panel queries[2][kPanels][kColumns / 64];
    KeyRing keys;
    ScoreRing scores[2];
    alignas(16) float headWeights[kWorkers][4][kHeads / 4]; ///< as the lanes of a quad have the heads
    typename BestList<S>::Shared lists[kWorkers];
  };

  static MLAC_DEVICE void run(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared) {
    if (place.thread == 0) {
      shared.keys.open(2);
      for (ScoreRing &ring : shared.scores)
        ring.open(1);
    }
    ptx::syncBlock();
    idle();
    HopperIndexScores block(step, place, pointers, shared);
    takeRoles<2>(
        place, [&] { block.forEachRun([&](const Run &run) { block.produce(run); }); },
        [&](int group) { takeTurns(group, [&] { block.forEachRun([&](const Run &run) { block.consume(run); }); }); });
  }

private:
  /// Those of the block's tokens that are in one sequence, and the rows that any of them ranks in the present split.
  struct Run {
    int firstToken, endToken; ///< among the launch's
    int split, firstPage;
    int firstRow, endRow;
  };

  MLAC_DEVICE HopperIndexScores(const Step &step, const Place &place, const PointersOf<S> &pointers, Shared &shared)
      : step(step), place(place), pointers(pointers), shared(shared), tokens(step), group(place.warp / kGroupWarps % 2),
        keys{shared.keys}, writing{shared.scores[group]}, reading{shared.scores[group]} {}

  template <class Take> MLAC_DEVICE void forEachRun(Take take) const {
    const int octets = ceilDiv(tokens.count, kWorkers);
#pragma unroll 1
    for (int task = place.block; task < octets * tokens.splits; task += place.blocks) {
      const int end = lesser((task % octets + 1) * kWorkers, tokens.count);
#pragma unroll 1
      for (Run run = {.endToken = task % octets * kWorkers, .split = task / octets}; run.endToken < end;) {
        run.firstToken = run.endToken;
        const StepSequence sequence =
            sequenceAt<S.ranking.group>(step, sequenceOf(step, tokens.first + run.firstToken));
        run.endToken = lesser(sequence.firstToken + sequence.tokens - tokens.first, end);
        run.firstPage = sequence.firstPage;
        // A later token's split starts and ends no earlier.
        const RankedRows<S> first(step, tokens.first + run.firstToken, tokens.splits);
        const RankedRows<S> last(step, tokens.first + run.endToken - 1, tokens.splits);
        run.firstRow = run.split * first.splitRows;
        run.endRow = last.areAllKept() ? 0 : lesser((run.split + 1) * last.splitRows, last.count);
        take(run);
      }
    }
  }

  MLAC_DEVICE int slotOf(const Run &run, int row) const {
    return cacheSlot<S.ranking.tokensPerRow>(step, run.firstPage, lesser(row, run.endRow - 1));
  }

  /// Eight threads take a line of each panel, from the row that `startOf(line)` gives.
  template <int kLines, int kThreads>
  static MLAC_DEVICE void fetchLines(Panel *first, int panelsApart, int thread, auto startOf) {
#pragma unroll
    for (int done = 0; done < kLines; done += kThreads / 8) {
      const int line = done + thread / 8;
      const BFloat16 *from = startOf(line) + thread % 8 * 8;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        ptx::copyAsync16(&first[panel * panelsApart + line / 64][line % 64][thread % 8 ^ line % 8], from + 64 * panel);
    }
  }

  MLAC_DEVICE void produce(const Run &run) {
    const int thread = place.thread % kGroupThreads;
#pragma unroll 1
    for (int row = run.firstRow; row < run.endRow; row += kKeys) {
      int slots[kKeys / 16];
#pragma unroll
      for (int i = 0; i < kKeys / 16; ++i)
        slots[i] = slotOf(run, row + 16 * i + thread / 8);
      int next = 0;
      fetchLines<kKeys, kGroupThreads>(keys.awaitFree().panels, 1, thread,
                                       [&](int) { return RowsOf<S.keys>::from(pointers.keys, slots[next++]); });
      keys.finishFilling();
    }
  }

  MLAC_DEVICE void consume(const Run &run) {
    // A warp without a token in the run scores a neighbour's, and lists nothing.
    const int wanted = run.firstToken / kWorkers * kWorkers + place.warp;
    const int own = lesser(greater(wanted, run.firstToken), run.endToken - 1);
    BestList<S> list(step, pointers, tokens, own, run.split, place.block * kWorkers + place.warp, place.lane,
                     shared.lists[place.warp]);
    if (own != wanted)
      list.end = list.first;
    list.takeUnranked(step, run.firstPage);
    if (run.firstRow >= run.endRow)
      return;
    loadQuery(tokens.first + own);
    // A warp that shortens its list holds the others up. So all do it together, before any is likely to be full.
    int nextShortening = run.firstRow + S.ranking.capacity() - kKeys;
    // A tile's scores are listed while the tensor cores work on the next.
    Floats<2> unlisted = {};
#pragma unroll 1
    for (int row = run.firstRow;; row += kKeys) {
      const bool isDue = row >= nextShortening;
      if (isDue)
        nextShortening = row + (row - run.firstRow) * 7 / 8;
      if (isDue || !list.hasRoomFor(kKeys))
        list.shorten();
      if (row >= run.endRow) {
        offer(list, run, row - kKeys, unlisted);
        break;
      }
      unlisted = score([&] {
        if (row > run.firstRow)
          offer(list, run, row - kKeys, unlisted);
      });
    }
    if (list.first < list.end)
      list.finish(step);
  }

  MLAC_DEVICE void offer(BestList<S> &list, const Run &run, int firstRow, const Floats<2> &scored) {
    const int rows[2] = {firstRow + place.lane, firstRow + kWarpLanes + place.lane};
    const int slots[2] = {slotOf(run, rows[0]), slotOf(run, rows[1])};
    const Floats<2> scores = exchange(scored);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      list.offer(scores.at[half], slots[half], rows[half] >= list.first && rows[half] < list.end);
  }

  /// The last exchange has shown that the group's other warps have done with the last query.
  MLAC_DEVICE void loadQuery(int token) {
    const int firstLine = place.warp % kGroupWarps * kHeads;
    auto *lines = reinterpret_cast<Panel *>(shared.queries[group][0][firstLine / 64][firstLine % 64]);
    fetchLines<kHeads, kWarpLanes>(lines, kColumns / 64, place.lane, [&](int head) {
      return RowsOf<S.query>::from(pointers.query, token, lesser(head, S.heads - 1));
    });
    const auto *weights = RowsOf<S.headWeights>::from(pointers.headWeights, token);
    for (int head = place.lane; head < kHeads; head += kWarpLanes)
      shared.headWeights[place.warp][head / 2 % 4][head / 8 * 2 + head % 2] =
          head < S.heads ? toFloat(weights[head]) : 0;
    ptx::commitCopies();
    ptx::awaitCopies<0>();
    ptx::showToTensorCores();
    exchange({});
  }

  /// Lane 4g + t gets token t's scores of the warp's keys g and g + 8.
  MLAC_DEVICE Floats<2> score(auto meanwhile) {
    constexpr int kParts = kColumns / 128;
    float products[kParts][64];
    const unsigned long long a = sameInWarp(ptx::describeLines(keys.awaitFilled().panels));
    const unsigned long long b = ptx::describeLines(shared.queries[group]);
    ptx::awaitTurn(group);
    ptx::beginGroupMma();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      constexpr unsigned kPanel = sizeof(Panel) / 16;
      ptx::groupMmaOfLines</*kAdds=*/false>(products[part], a, b + 2 * part * kPanel);
#pragma unroll
      for (int i = 1; i < 4 * kPanels; ++i)
        ptx::groupMmaOfLines</*kAdds=*/true>(products[part], a + (i / 4 * kPanel + i % 4 * 2),
                                             b + ((i / 4 * kColumns / 64 + 2 * part) * kPanel + i % 4 * 2));
    }
    ptx::commitGroupMma();
    ptx::passTurn(1 - group);
    meanwhile();
    ptx::awaitGroupMma<0>();
    for (auto &part : products)
      ptx::pin(part);
    keys.finishReading();

    float sums[kGroupWarps][2] = {};
#pragma unroll
    for (int first = 0; first < kColumns / 2; first += 8) { // two octets of heads
      const int token = first / (kHeads / 2);
      const Floats<4> weights =
          load<4>(shared.headWeights[group * kGroupWarps + token][place.lane % 4] + first % (kHeads / 2) / 2);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        sums[token][i / 2 % 2] += weights.at[i / 4 * 2 + i % 2] * ptx::larger(products[first / 64][first % 64 + i], 0);
    }
    // Each lane of a pair keeps one of two tokens, and hands over the other.
    const auto fold = [&](float lower, float upper, int mask) {
      const bool isUpper = (place.lane & mask) != 0;
      return (isUpper ? upper : lower) + ptx::shuffleXor(isUpper ? lower : upper, mask);
    };
    Floats<2> scores;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      scores.at[half] = fold(fold(sums[0][half], sums[1][half], 1), fold(sums[2][half], sums[3][half], 1), 2);
    return scores;
  }

  /// Gives the scores of the warp's own token, for the keys `lane` and 32 further on.
  MLAC_DEVICE Floats<2> exchange(const Floats<2> &scores) {
    const int warp = place.warp % kGroupWarps;
    float *to = writing.awaitFree().ofTokens[place.lane % 4] + 16 * warp + place.lane / 4;
    to[0] = scores.at[0];
    to[8] = scores.at[1];
    writing.finishWriting();
    const float *from = reading.template awaitFilled</*kForWgmma=*/false>().ofTokens[warp] + place.lane;
    const Floats<2> own = {from[0], from[kWarpLanes]};
    reading.finishReading();
    return own;
  }

  const Step &step;
  const Place &place;
  const PointersOf<S> &pointers;
  Shared &shared;
  const RankedTokens<S> tokens;
  const int group;
  typename KeyRing::Cursor keys;
  typename ScoreRing::Cursor writing, reading;
};

} // namespace mlac
