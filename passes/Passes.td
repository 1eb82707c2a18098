#ifndef MLAC_PASSES_TD
#define MLAC_PASSES_TD

include "mlir/Pass/PassBase.td"

class ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlac::model::ModelDialect", "::mlac::plan::PlanDialect"];
}

def Shard : ModulePass<"shard"> {
  let summary = "Make the graph that of one of several ranks";
  let description = [{
    Expects the graph as the frontend leaves it, and the number of ranks in the module's options. Cuts the heads, the
    widths of MLPs and experts, the embedding and the vocabulary with `model.weight.shard`, and joins the ranks' results
    with `model.all_reduce` and `model.all_gather`. Every rank runs the one graph that it leaves.
  }];
}

def AbsorbMla : ModulePass<"absorb-mla"> {
  let summary = "Make latent attention read the latent itself";
  let description = [{
    Expects attention whose keys and values are slices of one linear of a latent, beside a key part that all heads
    share. Leaves the latent in the cache, and that linear's weight decoded and cut into two small matrices for each
    head: one before the attention, and one after.
  }];
}

def QuantiseWeights : ModulePass<"quantise-weights"> {
  let summary = "Round the layers' linears to 4 bits";
  let description = [{
    Expects the weights as the checkpoint has them. Leaves a `model.weight.quantise` before each linear that was
    unquantised or FP8, with a group size that divides its K. Routers, the head and absorbed matrices stay as they are.
  }];
}

def SelectKernels : ModulePass<"select-kernels"> {
  let summary = "Give each quantised linear the fast kernel or the fallback";
  let description = [{
    Expects each linear in its own shape, before any is joined. Leaves no `model.linear` with a quantised weight, and a
    `model.choice` for every linear.
  }];
}

def JoinLinears : ModulePass<"join-linears"> {
  let summary = "Make one matrix of linears that share an input";
  let description = [{
    Gate and up become one gated linear, shared experts become experts that every token takes, and the remaining
    linears of one input become one with slices. Only linears with the same kernel and encoding join. It changes
    weights, so it runs before `split-programs`: all programs then share one packed copy.
  }];
}

def AssignPrecision : ModulePass<"assign-precision"> {
  let summary = "Choose each activation's element type";
  let description = [{
    On CUDA the residual stream, the routers and the logits stay f32. A norm that feeds an f16 matrix gives f16, and
    all else is bf16, which has f32's range. On the CPU, `fast` rounds the cache and the absorbed matrices to
    bf16, and the head to int8.
  }];
}

def SplitPrograms : ModulePass<"split-programs"> {
  let summary = "Copy the graph for each range of step sizes";
}

def ExpandPrompts : ModulePass<"expand-prompts"> {
  let summary = "Expand the latent cache on the fly where a prompt chunk makes that cheaper";
  let description = [{
    In CUDA graphs for many tokens, absorbed attention is left to the decoding sequences, and the prompt chunks get a
    `model.expanding_attention`.
  }];
}

def Fuse : ModulePass<"fuse"> {
  let summary = "Attach small steps to the kernels around them";
  let description = [{
    Residual sums go into the linear or the combine before them. On CUDA, routers take their norm. Where a graph is
    for one token, each block of a linear can afford to redo a little work, and a launch costs more than that: linears
    take their norm, the sum over experts, and at short contexts the merge of the attention's splits.
  }];
}

def LowerToPlan : ModulePass<"lower-to-plan"> {
  let summary = "Turn each graph into buffers and launches of specialised kernels";
  let description = [{
    Slices and reshapes become offsets and strides. A value that is only concatenated or cached is written straight
    to its place. Equal kernels and equal weights are declared once.
  }];
}

def MergeLaunches : ModulePass<"merge-launches"> {
  let summary = "Let neighbouring launches that do not depend on each other share a grid";
}

def PlanMemory : ModulePass<"plan-memory"> {
  let summary = "Place the weights, and the buffers so that they reuse memory";
}

#endif
