// RUN: xdsl-opt %s -p 'ap-decompose{keep=softmax},ap-fuse{disable=Matmul explain=true}' --print-debuginfo 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix WHY < %t
// RUN: EACH_CASE -p 'ap-fuse{disable=Matmull}' | filecheck %s --check-prefix TYPO
// RUN: xdsl-opt %s -t 'ap-graphviz{draw=Matmul}' | filecheck %s --check-prefix DOT

// Without its rule a product stands alone. An op that is kept whole takes an epilogue. Fusions are
// located at all of their ops.
// CHECK: ap.matmul
// CHECK-NEXT: ap.yield
// CHECK-NEXT: } loc(fused["fc"])
// CHECK-NEXT: ap.fusion
// CHECK-NEXT: pd_op.softmax
// CHECK-NEXT: ap.log
// CHECK-NEXT: ap.yield
// CHECK-NEXT: } loc(fused["probabilities", "logarithm"])
// WHY: Attention on fc: stopped at
// WHY: LoneAnchor on fc: matched
// WHY: KeptOp on probabilities: matched
// TYPO: there is no rule Matmull; did you mean Matmul?
// DOT: digraph "Matmul" {
// DOT-DAG: [label="ap.matmul[matmul]", shape=box]
// DOT-DAG: [label="opt-packed[epilogue]", shape=box, peripheries=2, style=dashed]
// DOT-DAG: [label="extras", peripheries=2]
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = pd_op.matmul(%x, %x) : tensor<4x4xf32> loc("fc")
  %b = pd_op.softmax(%a) : tensor<4x4xf32> loc("probabilities")
  %c = pd_op.log(%b) : tensor<4x4xf32> loc("logarithm")
  func.return %c : tensor<4x4xf32>
}
