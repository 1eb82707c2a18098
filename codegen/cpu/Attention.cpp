// Attention for heads that share their cached rows in groups: a token at a time, or in tiles of a chunk's queries.
#include "codegen/cpu/CachedRows.h"
#include "codegen/cpu/ListedKeys.h"
#include "codegen/cpu/Product.h"
#include "codegen/cpu/WeightedSums.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

static_assert(kPageTokens % kLanes == 0, "a tile of keys lies within a page");

using AttentionKernel = Kernel<CpuAttentionSpec>;

/// A block's token and heads.
struct Place {
  explicit Place(AttentionKernel &kernel)
      : token(kernel.block() * kernel.spec.blockHeads / kernel.spec.shape.heads),
        firstHead(kernel.block() * kernel.spec.blockHeads % kernel.spec.shape.heads),
        cachedHead(firstHead * kernel.spec.shape.cachedHeads / kernel.spec.shape.heads),
        chunk(kernel.chunkOf(kernel.pointers.cache, token)),
        cached(kernel, kernel.pointers.cache, kernel.spec.shape.codes) {}

  Number token, firstHead, cachedHead;
  Chunk chunk;
  CachedRows cached;
};

/// The first key that a token at `position` sees. The pages before it may be gone.
Number oldestKey(Number position, int64_t window) {
  return window == 0 ? position.like(0) : greater(position + 1 - window, 0);
}

/// For one token and a few heads. It takes 16 keys at a time, so that the softmax runs across the lanes, and keeps the
/// weights relative to the highest score so far.
class TokenAttention : Place {
public:
  TokenAttention(AttentionKernel &kernel, const Place &place)
      : Place(place), kernel(kernel), heads(kernel.spec.blockHeads), valueWidth(kernel.spec.shape.valueWidth),
        weights(kernel.stackArray(kernel.builder.getF32Type(), heads * kLanes)),
        sums(kernel.stackArray(kernel.builder.getF32Type(), heads * valueWidth)) {}

  void emit() {
    const Number position = kernel.positionOf(token);
    const Number keys = keysSeenBy(kernel, kernel.spec.list, token);
    const std::optional<ListedKeys> list =
        kernel.spec.list.exists ? std::optional(ListedKeys(kernel, token)) : std::nullopt;
    kernel.fill(sums, heads * valueWidth, 0);

    // Each head's highest score, then each head's total weight. A sink is a key without a value.
    const bool hasSinks = kernel.spec.list.hasSinks;
    Numbers start = llvm::map_to_vector<4>(llvm::seq(heads), [&](int64_t head) {
      return hasSinks ? (kernel.floats(kernel.pointers.sinks) + (firstHead + head)).load() : kernel.real(kNoScore);
    });
    start.append(heads, kernel.real(hasSinks ? 1 : 0));
    // The window's first tile is cut short, as the last one is.
    const int64_t window = kernel.spec.shape.window;
    const Number oldest = oldestKey(position, window);
    const Numbers last = loop(oldest / kLanes * kLanes, keys, kLanes, start, [&](Number tile, const Numbers &sofar) {
      const Number firstKey = window == 0 ? tile : greater(tile, oldest);
      const Number count = lesser(keys, tile + kLanes) - firstKey;
      const RowAt rowAt = list ? listedRows(*list, firstKey, count) : pagedRows(firstKey);
      score(rowAt, count);
      Numbers next = sofar;
      Numbers kept;
      for (int64_t head = 0; head < heads; ++head) {
        const Number scores = (weights + head * kLanes).load(kLanes);
        next[head] = greater(sofar[head], scores.largest());
        kept.push_back(exponential(sofar[head] - next[head]));
        const Number tileWeights = exponential(scores - next[head]);
        (weights + head * kLanes).store(tileWeights);
        next[heads + head] = sofar[heads + head] * kept.back() + tileWeights.sum();
      }
      weigh(rowAt, count, kept);
      return next;
    });

    for (int64_t head = 0; head < heads; ++head) {
      const Pointer output = kernel.rowOf(kernel.pointers.output, token, firstHead + head);
      kernel.forVectors(valueWidth, [&](Number column, int64_t lanes) {
        (output + column).store((sums + head * valueWidth + column).load(lanes) / last[heads + head]);
      });
    }
  }

private:
  /// Where each of a tile's keys lies.
  using RowAt = std::function<Pointer(Number key)>;

  RowAt pagedRows(Number firstKey) const {
    const Pointer first = kernel.rowAt(kernel.pointers.cache, chunk.slotOf(firstKey), cachedHead);
    return [first, stride = kernel.pointers.cache.rows.getStride()](Number key) { return first + key * stride; };
  }

  RowAt listedRows(const ListedKeys &list, Number firstKey, Number count) const {
    const Pointer table = list.makeTable(kLanes);
    list.fill(table, firstKey, count, cachedHead);
    return [&list, table](Number key) { return list.rowIn(table, key); };
  }

  void score(const RowAt &rowAt, Number count) {
    SmallVector<Pointer> queries;
    for (int64_t head = 0; head < heads; ++head) {
      queries.push_back(kernel.rowOf(kernel.pointers.query, token, firstHead + head));
      (weights + head * kLanes).store(kernel.real(kNoScore, kLanes));
    }
    repeat(count, [&](Number key) {
      const Pointer row = rowAt(key);
      const Numbers products = kernel.sumVectors(kernel.spec.shape.keyWidth, heads, [&](Number column, int64_t lanes) {
        const Number entries = cached.load(row, CachedRows::Part::Key, column, lanes);
        return llvm::map_to_vector<4>(queries, [&](Pointer query) { return entries * (query + column).load(lanes); });
      });
      for (int64_t head = 0; head < heads; ++head)
        (weights + head * kLanes + key).store(products[head] * kernel.spec.scale);
    });
  }

  void weigh(const RowAt &rowAt, Number count, const Numbers &kept) {
    kernel.forVectors(valueWidth, [&](Number column, int64_t lanes) {
      Numbers start;
      for (int64_t head = 0; head < heads; ++head)
        start.push_back((sums + head * valueWidth + column).load(lanes) * kept[head]);
      const Numbers added = loop(kernel.index(0), count, 1, start, [&](Number key, const Numbers &sofar) {
        const Number entries =
            cached.load(rowAt(key), CachedRows::Part::Value, column + kernel.spec.shape.valueOffset, lanes);
        Numbers next;
        for (int64_t head = 0; head < heads; ++head)
          next.push_back(sofar[head] + entries * (weights + head * kLanes + key).load());
        return next;
      });
      for (int64_t head = 0; head < heads; ++head)
        (sums + head * valueWidth + column).store(added[head]);
    });
  }

  AttentionKernel &kernel;
  int64_t heads, valueWidth;
  Pointer weights; ///< [heads, 16]: first the scores of a tile of keys, then their weights
  Pointer sums;    ///< [heads, value width]
};

/// For a tile of the chunk's queries to one cached head, which count by token and then by head. Each page is widened
/// once for the tile. A run of queries lies across the lanes, so both products multiply a vector by one cached value at
/// a time. No lane affects another, and so the tile's size changes no bit.
class TileAttention : Place {
public:
  TileAttention(AttentionKernel &kernel, const Place &place)
      : Place(place), kernel(kernel), shape(kernel.spec.shape),
        // With two registers for each cached value, the loads keep up with the multipliers.
        lanes(kernel.processor.hasWideRegisters() ? 2 * kLanes : kLanes),
        // An odd number of cache lines spreads a column over the sets of the first cache.
        pageStride((ceilDiv(kernel.spec.usedWidth(), kLanes) | 1) * kLanes),
        first((token - chunk.firstToken) * shape.groupHeads() + firstHead % shape.groupHeads()), size(tileSize()),
        count(lesser(chunk.tokens * shape.groupHeads() - first, size)),
        positions(kernel.stackArray(kernel.builder.getI32Type(), kernel.spec.tileQueries)),
        queries(stack(kernel.spec.tileQueries * shape.keyWidth)), page(stack(kPageTokens * pageStride)),
        weights(stack(kPageTokens * lanes)), sums(stack(kernel.spec.tileQueries * (shape.valueWidth + 2))) {}

  void emit() const {
    onlyIf(equals(first % size, 0), [&] { attend(); });
  }

private:
  /// Smaller where that gives each thread a few tiles.
  Number tileSize() const {
    constexpr int64_t kTilesPerThread = 4;
    const Number threads = kernel.parameter(offsetof(KernelParameters, step.processors));
    const Number runs = chunk.tokens * shape.heads / (threads * (kTilesPerThread * lanes));
    return lesser(greater(runs, 1) * lanes, kernel.spec.tileQueries);
  }

  Pointer stack(int64_t values) const { return kernel.stackArray(kernel.builder.getF32Type(), values); }
  Number tokenOf(Number query) const { return chunk.firstToken + (first + query) / shape.groupHeads(); }
  Pointer rowOf(const Argument &argument, Number query) const {
    return kernel.rowOf(argument, tokenOf(query),
                        cachedHead * shape.groupHeads() + (first + query) % shape.groupHeads());
  }
  Number positionOf(Number query) const { return (positions + query).load(); }
  Pointer queriesOf(Number run) const { return queries + run * (shape.keyWidth * lanes); }
  WeightedSums sumsOf(Number run) const {
    return {kernel, sums + run * ((shape.valueWidth + 2) * lanes), shape.valueWidth, lanes};
  }
  void forRuns(function_ref<void(Number)> body) const { repeat((count + (lanes - 1)) / lanes, body); }

  void attend() const {
    forRuns([&](Number run) { start(run); });
    const Number oldest = oldestKey(positionOf(kernel.index(0)), shape.window);
    const Number latest = positionOf(count - 1);
    loop(oldest / kPageTokens * kPageTokens, latest + 1, kPageTokens, {}, [&](Number pageStart, const Numbers &) {
      const Number firstKey = greater(pageStart, oldest);
      const Number end = lesser(pageStart + kPageTokens, latest + 1);
      widen(chunk.slotOf(firstKey), end - firstKey);
      const Number nextSlot = chunk.slotOf(lesser(end, latest));
      forRuns([&](Number run) { addPage(run, firstKey, end, nextSlot); });
      return Numbers();
    });
    repeat(count, [&](Number query) {
      sumsOf(query / lanes).writeResult(query % lanes, rowOf(kernel.pointers.output, query));
    });
  }

  /// Spare lanes repeat the last query.
  void start(Number run) const {
    sumsOf(run).clear();
    repeat(kernel.index(lanes), [&](Number lane) {
      const Number query = lesser(run * lanes + lane, count - 1);
      (positions + (run * lanes + lane)).store(kernel.positionOf(tokenOf(query)));
      const Pointer row = rowOf(kernel.pointers.query, query);
      repeat(kernel.index(shape.keyWidth), [&](Number column) {
        (queriesOf(run) + (column * lanes + lane)).store((row + column).load() * kernel.spec.scale);
      });
    });
  }

  void widen(Number firstSlot, Number keys) const {
    repeat(keys, [&](Number key) {
      const Pointer row = kernel.rowAt(kernel.pointers.cache, firstSlot + key, cachedHead);
      cached.widen(row, kernel.spec.usedWidth(), page + key * pageStride);
    });
  }

  void prefetch(Number firstSlot, int64_t keys) const {
    repeat(kernel.index(keys), [&](Number key) {
      const Pointer row = kernel.rowAt(kernel.pointers.cache, firstSlot + key, cachedHead);
      cached.prefetch(row, kernel.index(0), kernel.spec.usedWidth());
    });
  }

  void addPage(Number run, Number firstKey, Number pageEnd, Number nextSlot) const {
    const Number earliest = positionOf(run * lanes);
    const Number latest = positionOf(run * lanes + (lanes - 1));
    const Number end = lesser(pageEnd, latest + 1);
    onlyIf(firstKey < end, [&] {
      const Number keys = end - firstKey;
      score(run, keys, nextSlot);
      onlyIf((end - 1 > earliest) | (firstKey < oldestKey(latest, shape.window)),
             [&] { hideUnseen(run, firstKey, keys); });
      sumsOf(run).soften(weights, keys);
      weigh(run, keys);
    });
  }

  /// The first run also asks for the next page, a few rows at a time, since a whole page of requests would stall.
  void score(Number run, Number keys, Number nextSlot) const {
    kernel.forRegisterTiles(keys, [&](Number key, int64_t height) {
      onlyIf(equals(run, 0), [&] { prefetch(nextSlot + key, height); });
      const Pointer scores = weights + key * lanes;
      for (int64_t row = 0; row < height; ++row)
        (scores + row * lanes).store(kernel.real(0, lanes));
      addProducts(scores, height, queriesOf(run), {page + key * pageStride, pageStride, 1},
                  kernel.index(shape.keyWidth), lanes);
    });
  }

  /// A hidden score is far below even kNoScore, so it has no weight in a lane that has seen no key yet.
  void hideUnseen(Number run, Number firstKey, Number keys) const {
    const Number own = (positions + run * lanes).load(lanes);
    repeat(keys, [&](Number key) {
      const Number age = own - (firstKey + key).as(own.element());
      const Number isAhead = age < 0;
      const Number isHidden =
          shape.window == 0 ? isAhead : isAhead | (age > std::min<int64_t>(shape.window - 1, INT32_MAX));
      const Pointer scores = weights + key * lanes;
      scores.store(choose(isHidden, kernel.real(2 * kNoScore), scores.load(lanes)));
    });
  }

  void weigh(Number run, Number keys) const {
    kernel.forRegisterTiles(kernel.index(shape.valueWidth), [&](Number column, int64_t height) {
      addProducts(sumsOf(run).start + column * lanes, height, weights,
                  {page + (column + shape.valueOffset), 1, pageStride}, keys, lanes);
    });
  }

  AttentionKernel &kernel;
  const AttentionShape &shape;
  int64_t lanes, pageStride;
  Number first, size, count; ///< the block's first query, a whole tile's queries, and this one's
  Pointer positions;         ///< [query]
  Pointer queries;           ///< [run, column, lane], times the scale
  Pointer page;              ///< [key, column]
  Pointer weights;           ///< [key, lane]: first one run's scores, then their weights
  Pointer sums;              ///< [run, column or extra, lane]
};

} // namespace

void emit(Kernel<CpuAttentionSpec> &kernel) {
  const CpuAttentionSpec &spec = kernel.spec;
  const Place place(kernel);
  if (spec.tileQueries == 0) {
    TokenAttention(kernel, place).emit();
    return;
  }
  if (spec.tileQueries % CpuAttentionSpec::kTileStep != 0 || kLanes % spec.blockHeads != 0 ||
      spec.shape.heads % (spec.shape.cachedHeads * spec.blockHeads) != 0)
    kernel.reject("has tiles that are not made of whole vectors and whole blocks");
  if (spec.list.exists)
    kernel.reject("has tiles of queries, which share no keys where each has a list");
  const Number isShort = place.chunk.tokens < CpuAttentionSpec::kTiledTokens;
  onlyIf(isShort, [&] { TokenAttention(kernel, place).emit(); });
  onlyIf(equals(isShort, 0), [&] { TileAttention(kernel, place).emit(); });
}

} // namespace mlac::cpu
