// RUN: xdsl-opt %s -p ap-infer-shapes,ap-decompose,ap-simplify,ap-hoist-narrowing,ap-assign-layouts,ap-fold-affine,ap-keep-ties,ap-widen-broadcasts | filecheck %s

// The passes before ap-fuse neither enter a fusion nor merge two, and still work on the rest.
func.func @main(%x: tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) {
  %first = ap.fusion(%a = %x) {
    %kept = pd_op.softmax(%a) : tensor<2x4xf32>
    %same = ap.view %kept[i0, i1] : tensor<2x4xf32>
    %p = ap.exp %same : tensor<2x4xf32>
    %q = ap.exp %same : tensor<2x4xf32>
    %sum = ap.add %p, %q : tensor<2x4xf32>
    ap.yield %sum
  }
  %second = ap.fusion(%b = %x) {
    %t = ap.tanh %b : tensor<2x4xf32>
    ap.yield %t
  }
  %third = ap.fusion(%c = %x) {
    %u = ap.tanh %c : tensor<2x4xf32>
    ap.yield %u
  }
  %loose = ap.view %third[i0, i1] : tensor<2x4xf32>
  func.return %first, %second, %loose : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>
}
// CHECK: pd_op.softmax
// CHECK-NEXT: ap.view
// CHECK-NEXT: ap.exp
// CHECK-NEXT: ap.exp
// CHECK: %second = ap.fusion
// CHECK: %third = ap.fusion
// CHECK: func.return %first, %second, %third :
