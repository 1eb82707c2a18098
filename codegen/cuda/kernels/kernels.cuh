// Every template that a plan.kernel can name.
#pragma once

#include "attention.cuh"
#include "elementwise.cuh"
#include "hopper_attention.cuh"
#include "hopper_latent_attention.cuh"
#include "hopper_matmul.cuh"
#include "matmul.cuh"
#include "matvec.cuh"
#include "merge.cuh"
#include "norm.cuh"
#include "quantised.cuh"
#include "router.cuh"
#include "routing.cuh"
#include "sample.cuh"
