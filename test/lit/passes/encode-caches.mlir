// RUN: mlac-opt %s --encode-caches --allow-unregistered-dialect | FileCheck %s

// CHECK:      model.cache @latent encoding<fp8, group = 64>
// CHECK-NEXT: model.cache @key_and_value window 8 encoding<fp8, group = 32>
// CHECK-NEXT: model.cache @wider_value encoding<fp8, group = 64>
// CHECK-NEXT: model.cache @read_in_two_ways encoding<fp8, group = 64>
// CHECK-NEXT: model.cache @index_keys{{$}}
model.cache @latent
model.cache @key_and_value window 8
model.cache @wider_value
model.cache @read_in_two_ways
model.cache @index_keys

!rows = !model.history<heads = 1, width = 64>
model.graph @step {
  %x, %q64, %q32, %q16, %weights = "test.values"()
      : () -> (tensor<?x64xf32>, tensor<?x2x64xf32>, tensor<?x2x32xf32>, tensor<?x2x16xf32>, tensor<?x2xf32>)
  %keys = model.append @index_keys %x : tensor<?x64xf32> -> !rows
  %chosen = model.select %q64, %weights, %keys : tensor<?x2x64xf32>, tensor<?x2xf32>, !rows -> !model.selection<4>
  %latent = model.append @latent %x : tensor<?x64xf32> -> !rows
  %0 = model.attention %q64, %latent selected(%chosen : !model.selection<4>) scale 1.0 value_offset 0
      : tensor<?x2x64xf32>, !rows -> tensor<?x2x48xf32>
  %apart = model.append @key_and_value %x : tensor<?x64xf32> -> !rows
  %1 = model.attention %q32, %apart scale 1.0 value_offset 32 : tensor<?x2x32xf32>, !rows -> tensor<?x2x32xf32>
  %wider = model.append @wider_value %x : tensor<?x64xf32> -> !rows
  %2 = model.attention %q16, %wider scale 1.0 value_offset 16 : tensor<?x2x16xf32>, !rows -> tensor<?x2x48xf32>
  %both = model.append @read_in_two_ways %x : tensor<?x64xf32> -> !rows
  %3 = model.attention %q32, %both scale 1.0 value_offset 32 : tensor<?x2x32xf32>, !rows -> tensor<?x2x32xf32>
  %4 = model.attention %q64, %both scale 1.0 value_offset 0 : tensor<?x2x64xf32>, !rows -> tensor<?x2x32xf32>
  "test.use"(%0, %1, %2, %3, %4)
      : (tensor<?x2x48xf32>, tensor<?x2x32xf32>, tensor<?x2x48xf32>, tensor<?x2x32xf32>, tensor<?x2x32xf32>) -> ()
}
