// RUN: xdsl-opt %s -p 'ap-decompose{target=gpu},ap-simplify,ap-hoist-narrowing' | filecheck %s

// CHECK: [[ROWS:%.*]] = ap.view %scale[i1] : tensor<4x8xf16>
// CHECK-NEXT: ap.cast [[ROWS]] : tensor<4x8xf32>
func.func @main(%x: tensor<4x8xf16>, %scale: tensor<8xf16>) -> tensor<4x8xf16> {
  %y = pd_op.multiply(%x, %scale) : tensor<4x8xf16>
  func.return %y : tensor<4x8xf16>
}
