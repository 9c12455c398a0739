// The IR after each pass prints, parses and continues, and ends in the llvm dialect alone.
// RUN: xdsl-opt %demo | xdsl-opt -p ap-infer-shapes,ap-decompose | xdsl-opt -p ap-simplify,ap-assign-layouts,ap-fold-affine,ap-keep-ties,ap-widen-broadcasts | xdsl-opt -p ap-fuse | xdsl-opt -p ap-derive-indices,ap-plan-memory | xdsl-opt -p ap-schedule-cpu | xdsl-opt -p ap-lower-to-llvm | xdsl-opt | filecheck %s
// RUN: xdsl-opt %demo -p ap-cpu | filecheck %s

// CHECK-NOT: {{ (scf|arith|vector|func|index|memref)\.}}
// CHECK: llvm.func @apc_main
