#pragma once

#include "dialects/model/Shapes.h"
#include "frontends/checkpoint/WeightReader.h"
#include "frontends/config/Quantisation.h"
#include "frontends/config/Rope.h"

#include "llvm/ADT/StringMap.h"

namespace mlac {

/// down(silu(gate(x)) * up(x)).
struct MlpShape {
  struct Names {
    const char *gate = ".gate_proj", *up = ".up_proj", *down = ".down_proj";
  };

  int64_t width = 0;
  bool hasBias = false;
  double limit = 0; ///< of the gate's operands. 0 is none
  Names names = {};
};

/// What a query attends to, as model.attention describes it.
struct Keys {
  mlir::Value history;
  mlir::Value selection = {}, recent = {}, sinks = {};
};

/// The vocabulary in which a family writes its forward pass. It declares each weight as it is used, in the format
/// that the checkpoint holds or else the one that the config promises. All activations are f32.
class GraphBuilder {
public:
  using Value = mlir::Value;

  using WeightTest = std::function<bool(const std::string &weightName)>;

  /// `weights` is null where there is only a config.
  GraphBuilder(mlir::ModuleOp module, const Quantisation &quantisation, const WeightReader *weights,
               WeightTest isStored);

  bool checkpointHas(const std::string &weightName) const { return isStored(weightName); }

  /// Lets the checkpoint hold tensors that match `glob`, although the graph does not use them.
  void spareTensors(llvm::StringRef glob);

  /// The config's RoPE, for heads of `width`.
  RopeSettings readRope(const Config &config, int64_t width);

  // A `layer` is a module's name in the checkpoint, such as "model.layers.0.mlp.down_proj".
  Value embed(const std::string &layer, int64_t vocabulary, int64_t width);
  Value norm(const std::string &layer, Value input, double epsilon);
  Value weightlessNorm(Value input, double epsilon);
  Value layerNorm(const std::string &layer, Value input, double epsilon);
  Value projection(const std::string &layer, Value input, int64_t width, bool hasBias = false);
  /// One that a config's quantisation is not taken to cover.
  Value plainProjection(const std::string &layer, Value input, int64_t width);
  /// Each head has its own `width` rows of the layer's matrix.
  Value projectionForEachHead(const std::string &layer, Value input, int64_t width);
  /// With a `routing`, `layer` has a * for the expert, and the results are combined.
  Value mlp(const std::string &layer, Value input, const MlpShape &shape, Value routing = {});
  Value routerLogits(const std::string &layer, Value input, int64_t experts);
  /// The same with any matrix.
  Value preciseLinear(const std::string &layer, Value input, Value weight);
  Value vector(const std::string &name, int64_t size);
  /// A vector or a matrix that must keep all 32 bits.
  Value preciseTensor(const std::string &name, llvm::ArrayRef<int64_t> shape);
  Value frequenciesOf(const RopeSettings &settings);
  /// Keeps the rows that a step wants logits for.
  Value outputRows(Value stream);
  /// Ends the graph with the head, which reads the weight of `weightLayer`.
  void finish(Value rows, const std::string &weightLayer, int64_t vocabulary);

  /// After `finish`, adds the graph that `build` writes and finishes, if the checkpoint holds all of its weights.
  /// Otherwise the module only notes why `layer` is left out. `modelState` writes what the model keeps for the draft.
  /// `build` gets that, and returns what the draft keeps for a further one.
  void addDraft(const std::string &layer, int64_t stateWidth, llvm::function_ref<Value()> modelState,
                llvm::function_ref<Value(Value state)> build);

  Value scale(Value input, double factor);
  Value add(Value left, Value right);
  Value slice(Value input, int64_t first, int64_t width);
  Value concat(llvm::ArrayRef<Value> inputs);
  /// Also of an input that has other heads.
  Value splitHeads(Value input, int64_t heads);
  Value joinHeads(Value input);
  Value rope(Value input, const RopeSettings &settings, model::Pairing pairing);
  /// The same for only as many entries, from `first` on, as the settings turn.
  Value partialRope(Value input, int64_t first, const RopeSettings &settings, model::Pairing pairing);
  /// Appends `rows` to a new cache, and gives its history. It keeps the last `window` rows, or all of them for 0.
  Value cache(const std::string &name, Value rows, int64_t window = 0, int64_t tokensPerRow = 1);
  /// A cached row is a key, and from `valueOffset` to its end the value.
  Value attention(Value query, const Keys &keys, int64_t valueOffset, double scale);

  template <class Op, class... Arguments> Op create(Arguments &&...arguments) {
    return Op::create(builder, builder.getUnknownLoc(), std::forward<Arguments>(arguments)...);
  }
  mlir::FloatAttr f32(double value) { return builder.getF32FloatAttr(static_cast<float>(value)); }
  mlir::MLIRContext *context() const { return builder.getContext(); }

private:
  enum class Role : uint8_t {
    Projection, ///< quantised, if the config quantises anything
    Plain,      ///< quantised only if the checkpoint has it so
    Table,      ///< used unquantised, however it is stored
  };
  int64_t maxContext() const;
  /// Shortens the model's context to the `tokens` within which the graph is exact. `key` is where the config has that.
  void limitContext(int64_t tokens, llvm::StringRef key);
  WeightFormat formatOf(const WeightName &weight, Role role) const;
  Value declare(const std::string &name, llvm::ArrayRef<int64_t> shape, WeightFormat format);
  Value matrix(const std::string &layer, int64_t rows, int64_t columns, Role role);
  Value stack(const std::string &layer, int64_t count, int64_t rows, int64_t columns);
  Value linear(const std::string &layer, Value input, Value weight, Value routing = {}, Value bias = {});
  Value permuteFor(Value weight, Value input, Value routing);
  static void keepState(model::GraphOp in, Value state);

  const Quantisation &quantisation;
  const WeightReader *weights;
  WeightTest isStored;
  mlir::OpBuilder builder;
  model::GraphOp graph;
  model::CacheOp lastCache;
  llvm::StringMap<model::WeightOp> declared;
  llvm::DenseMap<std::pair<Value, Value>, model::PermuteOp> permuted; ///< the latest, by input and routing
};

} // namespace mlac
