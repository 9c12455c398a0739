// RUN: EACH_CASE -p ap-fuse,ap-plan-memory | filecheck %s

// A chain alternates between two slots, and the output is the caller's.
// CHECK-LABEL: @main
// CHECK-SAME: ap.slot_bytes = #shape.dims<64 * S0, 64 * S0>
// CHECK: slots [0]
// CHECK: slots [1]
// CHECK: slots [0]
// CHECK: slots [output 0]
shape.SymbolicDim @S0
!rows = tensor<?x16xf32, #shape.dims<S0, 16>>
func.func @main(%x: !rows, %w: tensor<16x16xf32>) -> !rows {
  %a = ap.matmul %x, %w : !rows
  %b = ap.matmul %a, %w : !rows
  %c = ap.matmul %b, %w : !rows
  %d = ap.matmul %c, %w : !rows
  func.return %d : !rows
}

// -----

// A value that is read later keeps its slot.
// CHECK-LABEL: @main
// CHECK: slots [0]
// CHECK: slots [1]
// CHECK: slots [2]
// CHECK: slots [output 0]
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = ap.matmul %x, %x : tensor<4x4xf32>
  %b = ap.matmul %a, %x : tensor<4x4xf32>
  %c = ap.matmul %b, %x : tensor<4x4xf32>
  %d = ap.matmul %c, %a : tensor<4x4xf32>
  func.return %d : tensor<4x4xf32>
}
