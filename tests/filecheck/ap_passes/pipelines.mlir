// The IR after each pass prints, parses and continues, and ends in the llvm dialect alone.
// RUN: xdsl-opt %s | xdsl-opt -p ap-infer-shapes,ap-decompose | xdsl-opt -p ap-simplify,ap-assign-layouts,ap-fold-affine,ap-keep-ties,ap-widen-broadcasts | xdsl-opt -p ap-fuse | xdsl-opt -p ap-derive-indices,ap-plan-memory | xdsl-opt -p ap-schedule-cpu | xdsl-opt -p ap-lower-to-llvm | xdsl-opt | filecheck %s
// RUN: xdsl-opt %demo -p ap-cpu | filecheck %s

// CHECK-NOT: {{ (scf|arith|vector|func|index|memref)\.}}
// CHECK: llvm.func @apc_run
func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %scores = pd_op.matmul(%x, %w) : tensor<?x8xf32>
  %y = pd_op.softmax(%scores) : tensor<?x8xf32>
  func.return %y : tensor<?x8xf32>
}
