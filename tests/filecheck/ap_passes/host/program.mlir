// RUN: xdsl-opt %s -p ap-infer-shapes,ap-decompose,ap-fuse,ap-derive-indices,ap-plan-memory,ap-schedule-cpu --split-input-file \
// RUN:   | xdsl-opt --split-input-file --print-op-generic | xdsl-opt --split-input-file | filecheck %s
// RUN: EACH_CASE -p ap-cpu,ap-schedule-cpu | filecheck %s --check-prefix AGAIN

// AGAIN: the module is scheduled already, for x86-64-v3

// Layers that differ only in their weights and their symbols share a kernel.
shape.SymbolicDim @S0 named "rows"
shape.SymbolicDim @S1
!first = tensor<?x4xf32, #shape.dims<S0, 4>>
!second = tensor<?x4xf32, #shape.dims<S1, 4>>
func.func @main(%x: !first, %y: !second) -> (!first, !second) {
  %v = ap.constant(dense<2.0> : tensor<4x4xf32>) : tensor<4x4xf32>
  %w = ap.constant(dense<3.0> : tensor<4x4xf32>) : tensor<4x4xf32>
  %a = ap.matmul %x, %v : !first
  %b = ap.matmul %y, %w : !second
  func.return %a, %b : !first, !second
}

// CHECK:      builtin.module attributes {ap.target = "x86-64-v3"}
// CHECK:      func.func private @matmul_0
// CHECK-NOT:  func.func private
// CHECK:      func.func @main
// CHECK-NEXT:   "host.symbol"() <{symbol = "S0", label = "rows"}>
// CHECK-NEXT:   "host.symbol"() <{symbol = "S1"}>
// CHECK-NEXT:   %[[X:\w+]] = "host.input"() <{label = "input0", {{.*}}#host.sizes<S0, 4>
// CHECK-NEXT:   %[[Y:\w+]] = "host.input"() <{label = "input1", {{.*}}#host.sizes<S1, 4>
// CHECK-NEXT:   %[[A:\w+]] = "host.output"() <{label = "output0"
// CHECK-NEXT:   %[[B:\w+]] = "host.output"() <{label = "output1"
// CHECK:        "host.weight"
// CHECK:        "host.launch"({{.*}}%[[X]]{{.*}}%[[A]]{{.*}}@matmul_0{{.*}}host.work = #host.sizes<32 * S0, 32 * S0 + 64>
// CHECK:        "host.weight"
// CHECK:        "host.launch"({{.*}}%[[Y]]{{.*}}%[[B]]{{.*}}@matmul_0

// -----

// A kernel is told the code of its failure, so the message is the host's.
func.func @main(%table: tensor<5x4xf32>, %ids: tensor<?xi64>) -> tensor<?x4xf32> {
  %rows = pd_op.embedding(%ids, %table) : tensor<?x4xf32>
  func.return %rows : tensor<?x4xf32>
}

// CHECK: func.func @main
// CHECK:   "host.status"
// CHECK:   %[[CODE:\w+]], %{{\w+}} = "host.failure"() <{text = ["pd_op.embedding (%rows) has an index that is out of range: the index is ", ", and the axis has size ", ""]}>
// CHECK:   "host.launch"({{.*}}%[[CODE]]

// -----

// A size from data is read, checked, and given a buffer that grows.
func.func @main(%n: tensor<1xi64>) -> tensor<?xf32, #shape.dims<S0>> {
  ap.find %n as [S0]
  %y = ap.splat(1.0 : f32) : tensor<?xf32, #shape.dims<S0>>
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}

// CHECK: func.func @main
// CHECK:   "host.check_status"
// CHECK:   memref.load
// CHECK:   "host.check"({{.*}}gets a size from this input's data that is out of range
// CHECK:   "host.reserve"({{.*}}number = 0
// CHECK:   "host.growable"() <{number = 0
// CHECK:   "host.launch"
// CHECK:   "host.late_output"
